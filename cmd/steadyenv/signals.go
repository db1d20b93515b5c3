package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// catchSignals delivers the signals that would end this process, until release is called.
func catchSignals() (signals chan os.Signal, release func()) {
	signals = make(chan os.Signal, 8)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	return signals, func() { signal.Stop(signals) }
}

// untilSignal calls work, and cancels it at the first signal. It then returns that signal's exit status.
func untilSignal(ctx context.Context, signals <-chan os.Signal, work func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan error)
	go func() { done <- work(ctx) }()
	select {
	case err := <-done:
		return err
	case sig := <-signals:
		cancel()
		<-done
		return statusOf(sig)
	}
}

// statusOf is how a shell reports death by a signal.
func statusOf(sig os.Signal) exitStatus {
	number, _ := sig.(syscall.Signal)
	return exitStatus(128 + int(number))
}

// raise has this process end as it would on SIGTERM.
func raise(signals chan<- os.Signal) {
	select {
	case signals <- syscall.SIGTERM:
	default: // others are waiting to be read
	}
}
