//go:build unix && !linux

package child

import (
	"fmt"
	"os/exec"
	"strings"
)

// MemoryOfGroups returns the resident bytes of each process group, by its id.
func MemoryOfGroups() (map[int]int, error) {
	table, err := exec.Command("/bin/ps", "-A", "-o", "pgid=", "-o", "rss=").Output()
	if err != nil {
		return nil, err
	}
	memory := map[int]int{}
	for line := range strings.Lines(string(table)) {
		var group, kib int
		if _, err := fmt.Sscan(line, &group, &kib); err != nil {
			return nil, fmt.Errorf("ps has printed %q: %w", line, err)
		}
		memory[group] += kib << 10
	}
	return memory, nil
}
