package testkit

import (
	"os"
	"strconv"
)

// soak is the percentage of the full volumes that SOAK asks for, and 0 in an ordinary run.
var soak, _ = strconv.Atoi(os.Getenv("SOAK")) // scripts/soak.sh has checked it

// Soaking reports whether the tests run for `make soak`.
func Soaking() bool { return soak > 0 }

// Volume is how often to repeat something: usual times in an ordinary run, and up to full times in a soak.
func Volume(usual, full int) int { return usual + (full-usual)*soak/100 }
