package daemon

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/dashboard"
	"github.com/weir/weir/internal/config"
	"github.com/weir/weir/internal/ops/status"
)

// A Token opens a dashboard, with its message bodies and all its actions, so it must stay out of logs.
type Token struct {
	secret     string
	visibility visibility

	// readOnly is the token for a wall screen, or "". Only the user can choose one, so it is never shown.
	readOnly string
}

// visibility says how the user comes to know a Token.
type visibility int

const (
	chosenByUser visibility = iota // It is never shown.
	shownInLink                    // It is random, and the link has it.
	unknownToAll                   // It is random and not shown, so the dashboard is locked.
)

const lockedDashboard = "the dashboard is locked, since weir shows a token only on a terminal; to open it, set --admin-token"

// NewToken returns the tokens that the user has chosen, with a random admin token if there is none. mayShow says that a random
// one may be printed, as on a terminal. Any other output may be a log that others read.
func NewToken(chosen config.Tokens, mayShow bool) Token {
	token := Token{secret: cmp.Or(chosen.Admin, rand.Text()), readOnly: chosen.ReadOnly}
	switch {
	case chosen.Admin != "":
		token.visibility = chosenByUser
	case mayShow:
		token.visibility = shownInLink
	default:
		token.visibility = unknownToAll
	}
	return token
}

// isLocked reports whether nobody has a token that opens the dashboard.
func (t Token) isLocked() bool { return t.visibility == unknownToAll && t.readOnly == "" }

// link returns the URL of the dashboard under path. It has the token only if that may be shown.
func (t Token) link(address *net.TCPAddr, path string) string {
	host := address.String()
	if address.IP.IsUnspecified() {
		host = fmt.Sprint("localhost:", address.Port)
	}
	link := "http://" + host + path + "/"
	if t.visibility == shownInLink {
		link += "?token=" + t.secret
	}
	return link
}

func newDashboard(cfg dashboard.Config, token Token, log *slog.Logger) (*dashboard.Dashboard, error) {
	cfg.Token = token.secret
	cfg.ReadOnlyToken = token.readOnly
	cfg.Logger = log
	board, err := dashboard.New(cfg)
	switch {
	case err == nil:
		return board, nil
	case token.readOnly == "":
		return nil, fmt.Errorf("--admin-token: %w", err)
	}
	return nil, fmt.Errorf("--admin-token and --read-only-token: %w", err)
}

// ServeDashboard serves the dashboard of a group that runs elsewhere, and its verdict as a metric, until stop is called.
func ServeDashboard(group status.Target, address string, token Token, log *slog.Logger) (link string, stop func(), err error) {
	board, err := newDashboard(dashboard.Config{Broker: group.Broker, Group: group.Group, Topics: group.Topics, TopicPattern: group.TopicPattern, DeadLetter: group.DeadLetter, Decoder: group.Decoder, Always: true}, token, log.With("group", group.Group))
	if err != nil {
		return "", nil, err
	}
	registry := prometheus.NewRegistry()
	if err := admin.RegisterVerdict(registry, group.Group, board); err != nil {
		board.Close()
		return "", nil, err
	}
	server, err := listen("--listen", address, admin.Config{Dashboard: board, Metrics: registry}, log)
	if err != nil {
		board.Close()
		return "", nil, err
	}
	if token.isLocked() {
		log.Warn(lockedDashboard)
	}
	stop = func() {
		server.Close()
		board.Close()
	}
	return token.link(server.address, ""), stop, nil
}
