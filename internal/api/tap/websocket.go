package tap

import (
	"context"
	"io"
	"net/http"
	"net/http/httputil"
	"strings"

	"golang.org/x/net/websocket"

	"github.com/steadyenv/steadyenv/internal/api/frames"
	"github.com/steadyenv/steadyenv/internal/api/request"
)

// relay passes a request on. A watch over WebSocket goes on as a plain watch, so that the tap
// follows it and faults apply to it, and its events come back as the messages that the server would send.
func relay(proxy *httputil.ReverseProxy, w http.ResponseWriter, req *http.Request) {
	if !strings.EqualFold(req.Header.Get("Upgrade"), "websocket") || request.Parse(req.Method, req.URL).Verb != "watch" {
		proxy.ServeHTTP(w, req)
		return
	}
	ctx, hangUp := context.WithCancel(req.Context())
	defer hangUp()
	plain, translating := req.Clone(ctx), *proxy
	plain.Header.Del("Upgrade")
	frames.AskReadable(plain.Header)
	translating.ModifyResponse = func(resp *http.Response) error {
		if resp.StatusCode != http.StatusOK {
			return nil
		}
		websocket.Handler(func(socket *websocket.Conn) {
			go func() {
				defer hangUp()
				_, _ = io.Copy(io.Discard, socket) // reading answers pings, and ends when the caller closes the socket
			}()
			sendEvents(socket, resp)
		}).ServeHTTP(w, req)
		return io.EOF // the proxy has nothing left to send
	}
	translating.ServeHTTP(w, plain)
}

// sendEvents sends JSON as text messages, and protobuf as binary messages without their lengths.
func sendEvents(socket *websocket.Conn, resp *http.Response) {
	framing, skip := frames.Of(resp), 0
	if framing == frames.Protobuf {
		socket.PayloadType, skip = websocket.BinaryFrame, 4
	}
	for next := framing.Reader(resp.Body); ; {
		event, err := next()
		if err == nil {
			_, err = socket.Write(event.Frame[skip:])
		}
		if err != nil {
			_ = socket.Close() // the caller may have gone
			return
		}
	}
}
