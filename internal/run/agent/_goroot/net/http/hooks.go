package http

import (
	_ "log/syslog" // the agent is compiled into it, and every operator links this package
	"steadyenv/hook"
)

// steadySend returns the request to send, and a function to call with its response.
func steadySend(req *Request) (*Request, func(**Response)) {
	if hook.Agent == nil || req.URL == nil {
		return req, func(**Response) {}
	}
	req = req.WithContext(req.Context())
	req.Header = cloneOrMakeHeader(req.Header)
	answered := hook.Agent.Call(req.Method, req.URL.Host, req.URL.RequestURI(), req.Header)
	return req, func(resp **Response) {
		if *resp == nil {
			answered(nil)
		} else {
			(*resp).Body = answered((*resp).Body)
		}
	}
}
