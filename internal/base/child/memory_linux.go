package child

import "github.com/prometheus/procfs"

// MemoryOfGroups returns the resident bytes of each process group, by its id.
func MemoryOfGroups() (map[int]int, error) {
	processes, err := procfs.AllProcs()
	if err != nil {
		return nil, err
	}
	memory := map[int]int{}
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil { // it fails for one that has just ended
			memory[stat.PGRP] += stat.ResidentMemory()
		}
	}
	return memory, nil
}
