package agent

import (
	"crypto/rand"
	"crypto/rsa"
	"math/big"
	"sync"
)

// primes has those from which the RSA keys of one size are made. To find a prime is what takes a key's time,
// so each is paired with every other: a thousand keys cost as much as two dozen. The keys all differ, and are not secure.
type primes struct {
	mu    sync.Mutex
	found []*big.Int
	// The last key was made of the primes with these indexes.
	older, newer int
}

// primesBySize has a *primes for each size of key.
var primesBySize sync.Map

// nextKey returns the two primes and the private exponent of a new key, or nil if there can be none of that size.
func nextKey(bits int) [][]byte {
	if bits%2 != 0 {
		return nil // its primes would differ in size
	}
	stored, _ := primesBySize.LoadOrStore(bits, &primes{})
	s := stored.(*primes)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.older++; s.older >= s.newer {
		s.older, s.newer = 0, s.newer+1
	}
	for s.newer >= len(s.found) {
		key, err := rsa.GenerateKey(rand.Reader, bits)
		if err != nil {
			return nil // the operator gets that error from its own attempt
		}
		s.found = append(s.found, key.Primes...)
	}
	p, q, one := s.found[s.older], s.found[s.newer], big.NewInt(1)
	totient := new(big.Int).Mul(new(big.Int).Sub(p, one), new(big.Int).Sub(q, one))
	return [][]byte{p.Bytes(), q.Bytes(), new(big.Int).ModInverse(big.NewInt(65537), totient).Bytes()}
}
