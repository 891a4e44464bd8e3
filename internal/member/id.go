package member

import (
	"crypto/rand"
	"fmt"
	"regexp"
	"strings"
)

// MaxText is the most bytes in a member's environment, service or version.
const MaxText = 64

// hashBytes is the size of an id's random part. The odds that two of 1,000 members share an id are
// about one in 500 million.
const hashBytes = 6

const maxID = 2*MaxText + len("--") + 2*hashBytes

var (
	// idPattern matches the ids that a heartbeat may have. Other programs' ids are freer than weir's.
	idPattern = regexp.MustCompile(`^[\w.:@-]+$`)

	notInName = regexp.MustCompile(`[^\w-]`)
)

// CheckName says why a name cannot be an environment or a service, or returns nil.
func CheckName(name string) error {
	if len(name) > MaxText || notInName.MatchString(name) {
		return fmt.Errorf("use at most %d letters, digits, dashes and underscores", MaxText)
	}
	return nil
}

// ServiceOf returns the default name of the service that a group's members belong to.
func ServiceOf(group string) string {
	name := notInName.ReplaceAllString(group, "_")
	return name[:min(len(name), MaxText)]
}

// newID returns ENV-SERVICE-HASH. The hash is random, since containers may share their host name,
// their process id and their start time.
func newID(env, service string) string {
	var hash [hashBytes]byte
	_, _ = rand.Read(hash[:]) // it never fails
	return fmt.Sprintf("%s-%s-%x", env, service, hash)
}

// slotOf returns ENV-SERVICE@HOST, which stays the same when a member's process is restarted.
func slotOf(id, host string) string { return id[:max(0, strings.LastIndex(id, "-"))] + "@" + host }

// isOfGroup reports whether an id names the group's default service.
func isOfGroup(id, group string) bool { return strings.Contains("-"+id+"-", "-"+ServiceOf(group)+"-") }
