// Package brokerurl reads the URLs of brokers and stores. Unlike net/url it takes
// a list of hosts, and its errors never repeat a password.
package brokerurl

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/base/suggest"
)

// ErrEncoding is the error for a URL that cannot be split into its parts.
var ErrEncoding = errors.New("the URL has a character that must be percent-encoded, such as / ? # @ % or a space in a password (%2F %3F %23 %40 %25 %20)")

// A URL is SCHEME://[USER:PASSWORD@]HOST[:PORT][,HOST[:PORT]...][/PATH][?PARAMS].
type URL struct {
	Scheme string
	User   *url.Userinfo
	Hosts  []string // each with a port
	Path   string   // without the first slash
	Params url.Values
}

// Scheme returns the scheme of raw in lower case, or "" if it has none.
func Scheme(raw string) string {
	scheme, _, found := strings.Cut(strings.TrimSpace(raw), "://")
	if !found || strings.ContainsAny(scheme, ":@") {
		return ""
	}
	return strings.ToLower(scheme)
}

var login = regexp.MustCompile(`://\S*@`)

// Redact hides the login of any URL in text, as in an error that quotes a misplaced one.
func Redact(text string) string { return login.ReplaceAllString(text, "://***@") }

// Describe returns a valid URL without its login and parameters, for a log.
func Describe(raw string) string {
	raw, _, _ = strings.Cut(raw, "?")
	if before, _, found := strings.Cut(raw, "://"); found && strings.Contains(raw, "@") {
		return before + "://" + raw[strings.LastIndex(raw, "@")+1:]
	}
	return raw
}

// Parse reads raw. ports gives the default port of each scheme that is allowed,
// and params the names of the parameters that are.
func Parse(raw string, ports map[string]int, params []string) (*URL, error) {
	u := &URL{Scheme: Scheme(raw)}
	port, ok := ports[u.Scheme]
	if !ok {
		var schemes []string
		for scheme := range ports {
			schemes = append(schemes, scheme+"://")
		}
		slices.Sort(schemes)
		return nil, fmt.Errorf("the URL must start with %s", strings.Join(schemes, " or "))
	}

	_, authority, _ := strings.Cut(strings.TrimSpace(raw), "://")
	var tail string
	if i := strings.IndexAny(authority, "/?#"); i >= 0 {
		tail = authority[i:]
		authority = authority[:i]
	}
	at := strings.LastIndex(authority, "@") + 1
	rest, err := url.Parse("x://" + authority[:at] + "host" + tail)
	if err == nil {
		u.Params, err = url.ParseQuery(rest.RawQuery)
	}
	if err != nil || strings.ContainsAny(tail, "@#") {
		return nil, ErrEncoding
	}
	u.User = rest.User
	u.Path = strings.TrimPrefix(rest.Path, "/")

	for name := range u.Params {
		if !slices.Contains(params, name) {
			hint := suggest.Hint(name, params, "it takes "+strings.Join(params, ", "))
			return nil, fmt.Errorf("the URL has an unknown parameter %q; %s", name, hint)
		}
	}
	for host := range strings.SplitSeq(authority[at:], ",") {
		address, err := withPort(strings.TrimSpace(host), port)
		if err != nil {
			return nil, err
		}
		u.Hosts = append(u.Hosts, address)
	}
	return u, nil
}

// withPort checks an address, and adds the default port if it has none. Its errors do not quote the address,
// which is a password if the @ was forgotten.
func withPort(address string, fallback int) (string, error) {
	if !strings.Contains(address, ":") || strings.HasSuffix(address, "]") {
		address += ":" + strconv.Itoa(fallback)
	}
	host, port, err := net.SplitHostPort(address)
	if n, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || n == 0 {
		return "", errors.New("the URL has an address that is not HOST or HOST:PORT, with a port from 1 to 65535")
	}
	if host == "" || strings.ContainsAny(host, " \t") {
		return "", errors.New("the URL lacks a host; put commas between several")
	}
	return address, nil
}

// Duration returns a parameter such as "30s", or fallback without it.
func (u *URL) Duration(name string, fallback time.Duration) (time.Duration, error) {
	if !u.Params.Has(name) {
		return fallback, nil
	}
	d, err := time.ParseDuration(u.Params.Get(name))
	if err != nil || d <= 0 {
		return 0, fmt.Errorf("the URL's %s is %q; give a duration such as 30s", name, u.Params.Get(name))
	}
	return d, nil
}
