package crdinstall_test

import (
	"context"
	"fmt"
	"log"

	"github.com/steadyenv/steadyenv/crdinstall"
)

func ExampleLoad() {
	crds, err := crdinstall.Load(context.Background(), crdinstall.Paths("../examples/config/crd/bases"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(crds[0].Object.Name)
	// Output: widgets.examples.steadyenv.io
}
