//go:build unix && !linux

package child

import "syscall"

// Only Linux can do this.
func dieWithParent(*syscall.SysProcAttr) {}
