// Package kubelet simulates nodes, so that pods run without containers.
//
// A pod that is bound to a simulated node becomes Running and Ready, and runs
// until a test says otherwise: [Kubelet.Exit] ends its containers, and a [Rule]
// changes what happens to all pods that match. Claims of the default storage
// class get a volume.
//
// Most suites set Nodes in cluster.Config, which also runs the real scheduler
// and workload controllers, and then use the cluster's Kubelet method.
package kubelet
