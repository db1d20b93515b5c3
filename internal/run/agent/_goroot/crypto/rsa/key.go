package rsa

import (
	"math/big"

	"steadyenv/hook"
)

// steadyKey returns a key that the session has made, or nil if the caller is to generate one.
func steadyKey(bits int) *PrivateKey {
	if hook.Agent == nil {
		return nil
	}
	encoded := hook.Agent.Key(bits)
	if encoded == nil {
		return nil
	}
	p, q, d := new(big.Int).SetBytes(encoded[0]), new(big.Int).SetBytes(encoded[1]), new(big.Int).SetBytes(encoded[2])
	key := &PrivateKey{PublicKey: PublicKey{N: new(big.Int).Mul(p, q), E: 65537}, D: d, Primes: []*big.Int{p, q}}
	key.Precompute()
	return key
}
