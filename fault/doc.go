// Package fault is a proxy to an API server that misbehaves on request.
//
// Give a client or an operator the [Proxy.RESTConfig], and [Proxy.Inject] a
// [Partition], [Fail], [DropReply], [Latency], [HoldEvents], [ExpireWatch] or
// [Skew]. Only that proxy's callers see the fault. Without one the proxy is
// transparent, and [Proxy.Requests] tells what went through it.
package fault
