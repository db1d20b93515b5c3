package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
)

// A detached up is two processes. The starter runs itself again, as the holder, and passes on
// its output. When it has printed the kubeconfig's path, it writes a line to the holder's input
// and exits. If that input ends without the line, nobody has learnt of the clusters, and the holder stops.

// detachedFlag marks the process that is the holder.
const detachedFlag = "detached-holder"

// startDetached runs the holder, and returns when that has printed the kubeconfig's path or has ended.
func startDetached(signals <-chan os.Signal) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	holder := exec.Command(self, append(os.Args[1:], "--"+detachedFlag)...)
	input, inputErr := holder.StdinPipe()
	output, outputErr := holder.StdoutPipe()
	holder.Stderr = holder.Stdout
	if err := errors.Join(inputErr, outputErr, detach(holder)); err != nil {
		return err
	}
	if err := holder.Start(); err != nil {
		return err
	}
	relayed := make(chan error, 1)
	go func() { relayed <- relay(output) }()
	select {
	case err = <-relayed:
		if err == nil {
			_, err = fmt.Fprintln(input)
			return err
		}
	case sig := <-signals:
		err = statusOf(sig)
	}
	_ = input.Close()
	_, _ = io.Copy(os.Stderr, output) // what it says as it stops
	ended := holder.Wait()
	switch {
	case !errors.Is(err, io.EOF):
		return err
	case holder.ProcessState.ExitCode() > 0:
		return exitStatus(holder.ProcessState.ExitCode()) // it has said why
	}
	return errors.Join(errors.New("the process that was to hold the clusters has ended"), ended)
}

// relay passes on the holder's lines up to the kubeconfig's path.
func relay(output io.Reader) error {
	for lines := bufio.NewReader(output); ; {
		line, err := lines.ReadString('\n')
		if strings.HasPrefix(line, exportPrefix) {
			if _, err := fmt.Print(line); err != nil {
				return fmt.Errorf("printing the kubeconfig's path: %w", err)
			}
			return nil
		}
		fmt.Fprint(os.Stderr, line)
		if err != nil {
			return err
		}
	}
}

// followStarter has the holder stop if its input ends before the starter has written a line to it.
func followStarter(signals chan<- os.Signal) {
	// A write to the output that the starter has closed must not end this process. The signal is caught and not ignored, since the
	// servers would inherit an ignored one.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go func() {
		_, err := os.Stdin.Read(make([]byte, 1))
		if err != nil {
			raise(signals)
		}
	}()
}
