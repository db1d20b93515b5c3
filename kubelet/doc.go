// Package kubelet simulates nodes, so that pods run without containers.
//
// A pod that is bound to a simulated node becomes Running and Ready, and runs
// until a test says otherwise: [Kubelet.Exit] ends its containers, and a [Rule]
// changes what happens to all pods that match. So do a pod's annotations
// steadyenv.io/exit-code, steadyenv.io/ready and steadyenv.io/log. Claims of the
// default storage class get a volume, and load balancers an address.
//
// Most suites set Nodes in cluster.Config, which also runs the real scheduler
// and workload controllers, and then use the cluster's Kubelet method.
package kubelet
