package vary

import (
	"fmt"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"
)

// varied takes the schema of a spec and a spec, in YAML.
func varied(t *testing.T, schema, spec string) Variations {
	g := NewWithT(t)
	var props apiextensionsv1.JSONSchemaProps
	g.Expect(yaml.Unmarshal([]byte("{type: object, required: [spec], properties: {spec: "+schema+"}}"), &props)).To(Succeed())
	data, err := yaml.YAMLToJSON([]byte("{metadata: {name: a}, spec: " + spec + "}"))
	g.Expect(err).To(Succeed())
	var sample map[string]any
	g.Expect(json.Unmarshal(data, &sample)).To(Succeed())
	before := runtime.DeepCopyJSON(sample)
	all, err := Of(sample, &props)
	g.Expect(err).To(Succeed())
	g.Expect(sample).To(Equal(before))
	return all
}

// specs returns each change's first candidate.
func specs(t *testing.T, all Variations) map[string]string {
	byName := map[string]string{}
	for _, c := range all.Changes {
		NewWithT(t).Expect(byName).NotTo(HaveKey(c.Name))
		data, _ := json.Marshal(c.Candidates()[0]["spec"])
		byName[c.Name] = string(data)
	}
	return byName
}

func TestChanges(t *testing.T) {
	const podSpec = `{type: object, properties: {containers: {type: array, items: {type: object}}, restartPolicy: {type: string}, ephemeralContainers: {type: string}}}`
	for _, c := range []struct{ properties, spec, name, want string }{
		{`a: {type: string}`, `{a: x}`, "leave out spec.a", `{}`},
		{`a: {type: string}`, `{a: x}`, "empty spec.a", `{"a":""}`},
		{`a: {type: string, pattern: '^\d+s$'}`, `{}`, "set spec.a", `{"a":"90s"}`},
		{`storageClassName: {type: string}`, `{}`, "set spec.storageClassName", `{"storageClassName":"audit"}`},
		{`image: {type: string}`, `{image: "till:9"}`, "change spec.image", `{"image":"till:10"}`},
		{`image: {type: string}`, `{image: "till:latest"}`, "put a plain word into spec.image", `{"image":"audit"}`},
		{`diskSize: {type: string}`, `{}`, "put a plain word into spec.diskSize", `{"diskSize":"audit"}`},
		{`a: {type: string, enum: [p, q]}`, `{a: p}`, "set spec.a to q", `{"a":"q"}`},
		{`a: {type: boolean, default: true}`, `{}`, "turn off spec.a", `{"a":false}`},
		{`a: {type: integer, minimum: 2, exclusiveMinimum: true}`, `{a: 7}`, "set spec.a to its minimum", `{"a":3}`},
		{`a: {type: integer, maximum: 65535}`, `{a: 7}`, "set spec.a to its maximum", `{"a":65535}`},
		{`tls: {type: object, properties: {enabled: {type: boolean}, issuer: {type: string}}}`, `{}`, "set spec.tls.issuer", `{"tls":{"enabled":true,"issuer":"audit"}}`},
		{`tls: {type: object, properties: {enabled: {type: boolean}, issuer: {type: string}}}`, `{}`, "add an empty spec.tls", `{"tls":{}}`},
		{`enableBackups: {type: boolean}, backupName: {type: string}`, `{}`, "set spec.backupName", `{"backupName":"audit","enableBackups":true}`},
		{`enableBackups: {type: boolean}, owner: {type: string}`, `{}`, "set spec.owner", `{"owner":"audit"}`},
		{`groups: {type: array, items: {type: object, properties: {groupName: {type: string}, secretName: {type: string}}}}`, `{groups: [{groupName: g, secretName: s}]}`,
			"add to spec.groups", `{"groups":[{"groupName":"g","secretName":"s"},{"groupName":"g2","secretName":"s"}]}`},
		{`sidecars: {type: array, items: {type: object, properties: {image: {type: string}, terminationMessagePath: {type: string}}}}`, `{}`,
			"add to spec.sidecars", `{"sidecars":[{"image":"example.com/audit:1","name":"audit-sidecars"}]}`},
		{`pod: ` + podSpec, `{pod: {containers: [{name: c, image: i}]}}`, "change the image in spec.pod", `{"pod":{"containers":[{"image":"example.com/audit:2","name":"c"}]}}`},
		{`a: {type: string, enum: ["", q]}`, `{a: q}`, `set spec.a to ""`, `{"a":""}`},
		{`claim: {type: object, properties: {accessModes: {type: string}, volumeMode: {type: string}, dataSource: {type: string}}}`,
			`{claim: {resources: {requests: {storage: 2Gi}}}}`, "grow the storage in spec.claim", `{"claim":{"resources":{"requests":{"storage":"4Gi"}}}}`},
		{`free: {type: object, x-kubernetes-preserve-unknown-fields: true}`, `{free: {a: {b: 1}}}`, "raise spec.free.a.b", `{"free":{"a":{"b":2}}}`},
	} {
		all := specs(t, varied(t, "{type: object, properties: {"+c.properties+"}}", c.spec))
		NewWithT(t).Expect(all).To(HaveKeyWithValue(c.name, c.want))
	}
}

func TestWhatIsLeftAlone(t *testing.T) {
	all := varied(t, `{type: object, required: [replicas], properties: {
		replicas: {type: integer, maximum: 100000}, serverURL: {type: string}, sink: {type: string},
		endpoints: {type: object, additionalProperties: {type: string}},
		resources: {type: object, properties: {limits: {type: object, additionalProperties: {type: string}}, requests: {type: object}}}}}`, `{replicas: 1, sink: "db:5432"}`)
	g := NewWithT(t)
	g.Expect(all.Fields).To(ConsistOf("spec.replicas", "spec.serverURL", "spec.sink", "spec.endpoints", "spec.resources"))
	for _, name := range []string{"leave out spec.replicas", "set spec.replicas to its maximum", "set spec.serverURL", "change spec.sink", "put a plain word into spec.sink", "add to spec.endpoints", "add to spec.resources.limits"} {
		g.Expect(specs(t, all)).NotTo(HaveKey(name))
	}
	g.Expect(all.Changes[0].Name).To(Equal("leave out spec.sink"))
}

func TestCasesGrowWithTheFields(t *testing.T) {
	names := func(groups int) (names []string) {
		properties, spec := "", ""
		for i := range groups {
			properties += fmt.Sprintf(`g%d: {type: object, properties: {enabled: {type: boolean}, size: {type: integer, minimum: 1}, name: {type: string},
				tags: {type: object, additionalProperties: {type: string}}, parts: {type: array, items: {type: object, properties: {name: {type: string}}}}}},`, i)
			if i%2 == 0 {
				spec += fmt.Sprintf("g%d: {size: 3, tags: {a: b}, parts: [{name: p}]},", i)
			}
		}
		for _, c := range varied(t, "{type: object, properties: {"+properties+"}}", "{"+spec+"}").Changes {
			names = append(names, c.Name)
		}
		return names
	}
	few, many := names(4), names(40)
	if len(many) > 12*len(few) || len(many) < 8*len(few) {
		t.Errorf("ten times the fields give %d cases in place of %d", len(many), len(few))
	}
	if !slices.Equal(many, names(40)) {
		t.Error("the order of the cases varies")
	}
}

func TestValuesAreCopiedFromExamples(t *testing.T) {
	g := NewWithT(t)
	text := apiextensionsv1.JSONSchemaProps{Type: "string"}
	object := func(fields map[string]apiextensionsv1.JSONSchemaProps) apiextensionsv1.JSONSchemaProps {
		return apiextensionsv1.JSONSchemaProps{Type: "object", Properties: fields}
	}
	props := object(map[string]apiextensionsv1.JSONSchemaProps{"spec": object(map[string]apiextensionsv1.JSONSchemaProps{
		"name": text, "backup": object(map[string]apiextensionsv1.JSONSchemaProps{"url": text, "bucket": text}),
	})})
	backup := map[string]any{"url": "s3://a", "bucket": "b"}
	all, err := Of(map[string]any{"spec": map[string]any{"name": "n"}}, &props, map[string]any{"spec": map[string]any{"name": "n", "backup": backup}})
	g.Expect(err).To(Succeed())
	g.Expect(specs(t, all)).To(And(
		HaveKeyWithValue("copy spec.backup from an example", `{"backup":{"bucket":"b","url":"s3://a"},"name":"n"}`),
		Not(HaveKey("copy spec.name from an example"))))
}
