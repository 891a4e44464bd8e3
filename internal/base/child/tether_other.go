//go:build unix && !linux

package child

type tether = shellTether

func newTether() (tether, error) { return newShellTether() }
