package agent

import (
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	. "github.com/onsi/gomega"
)

func TestAPatchGoesByDeclarationAndMovesNoLine(t *testing.T) {
	g, dir := NewWithT(t), t.TempDir()
	const source = "package a\nfunc Get() {}\nfunc (q *Queue[T]) Get(a, b int) (_ T) {\n}\n"
	g.Expect(os.WriteFile(filepath.Join(dir, "a.go"), []byte(source), 0o600)).To(Succeed())
	patched, err := patchPackage(dir, []string{"a.go"}, []patch{{"Old.Get Queue.Get", "if $2 > 0 {\nsteadysyscall.Use($0, $3)\n}"}})
	g.Expect(err).To(Succeed())
	g.Expect(string(patched["a.go"])).To(Equal(`package a; import steadysyscall "syscall"
func Get() {}
func (q *Queue[T]) Get(a, b int) (_3 T) {if b > 0 {steadysyscall.Use(q, _3);};
}
`))
	_, err = patchPackage(dir, []string{"a.go"}, []patch{{"Queue.Done", ""}})
	g.Expect(err).To(MatchError(ContainSubstring("has no function Queue.Done")))
}

func TestWhereADialLeads(t *testing.T) {
	n := &Network{Namespace: "prod", Hosts: map[string]string{
		"db.prod.svc:*": "db", "*:6379": "redis", "*.example.com:443": "any", "API.example.com:443": "one", "localhost:8200": "sidecar",
	}}
	n.Move(8080, 20000)
	for address, want := range map[string]string{
		"db:1": "db", "db.prod:1": "db", "db.prod.svc.cluster.local.:1": "db", "db.test:1": "", "db.prod.svc:6379": "db",
		"10.0.0.1:6379": "redis", "10.0.0.1:6380": "", "[fd00::1]:6379": "redis",
		"api.example.com:443": "one", "www.example.com:443": "any", "example.com:443": "", "kubernetes.default:443": "door",
		"127.0.0.1:6379": "127.0.0.1:6379", "localhost:8200": "sidecar", ":8080": "127.0.0.1:20000", "[::1]:1": "[::1]:1",
		"localhost.example.org:1": "", "10.0.0.1": "", ":5432": "",
	} {
		routed, _ := n.dial(address, "door")
		NewWithT(t).Expect(routed).To(Equal(want), address)
	}
}

func TestACopyOfAModuleThatHasLostFilesIsMadeAgain(t *testing.T) {
	g, b := NewWithT(t), &builder{}
	b.goEnv.GOMODCACHE, b.goEnv.GOCACHE = t.TempDir(), t.TempDir()
	module := filepath.Join(b.goEnv.GOMODCACHE, "library@v1")
	g.Expect(os.CopyFS(module, fstest.MapFS{"go.mod": {}, "deep/code.go": {}})).To(Succeed())
	for range 2 {
		copied, err := b.outsideModuleCache(module)
		g.Expect(err).To(Succeed())
		g.Expect(os.Remove(filepath.Join(copied, "deep", "code.go"))).To(Succeed())
	}
}
