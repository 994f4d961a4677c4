//go:build !linux

package sqlite

// surelyInPlace is false where there is no cheaper check than that of gone.
func (*knownFile) surelyInPlace() bool { return false }
