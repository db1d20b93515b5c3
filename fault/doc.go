// Package fault makes an API server misbehave on request, for one operator or for the callers of one [Proxy].
//
// [Inject] a [Partition], [Fail], [DropReply], [Conflict], [Crash], [Latency],
// [HoldEvents], [ExpireWatch], [OlderState] or [Skew]. [At] makes any of them begin at a
// certain write. Only the target sees the fault, and [Requests] tells what it has asked.
package fault
