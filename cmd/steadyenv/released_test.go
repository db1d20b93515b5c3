package main

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

// Every command and flag of release 726b1d5 keeps its name, its type and its default.
func TestReleasedCommandsAndFlags(t *testing.T) {
	g := NewWithT(t)
	clusterFlags := map[string]string{"crds": "stringArray []", "clusters": "int 1", "controllers": "stringSlice []", "kubernetes": "string "}
	for line, flags := range map[string]map[string]string{
		"run": clusterFlags, "up": clusterFlags, "cache": nil, "cache list": nil, "cache clear": nil, "doctor": nil, "version": nil,
	} {
		cmd, _, err := rootCommand().Find(strings.Fields(line))
		g.Expect(err).To(Succeed())
		g.Expect(cmd.CommandPath()).To(Equal("steadyenv " + line))
		for name, want := range flags {
			f := cmd.Flags().Lookup(name)
			g.Expect(f).NotTo(BeNil(), "%s --%s", line, name)
			g.Expect(f.Value.Type() + " " + f.DefValue).To(Equal(want))
		}
	}
}
