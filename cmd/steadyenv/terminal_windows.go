package main

// A job object does not take the console from a command.
func inForeground() bool { return false }
