// Package redisfence makes Redis refuse the writes of a leader that has been
// replaced. The check and the write are one script, so nothing comes between them.
package redisfence

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/fence/internal/tokencheck"
	"github.com/weir/weir/internal/stores/refusal/rediserr"
	"github.com/weir/weir/lease"
)

// check is the Lua that goes before each script. It refuses a stale token, and raises the fence to a new one.
// It takes the last key and argument away, so the user's script sees only its own.
// It compares text, since Lua's numbers lose integers above 2^53.
const check = `do
  local key, token = table.remove(KEYS), table.remove(ARGV)
  local seen = redis.call('GET', key) or '0'
  if #token < #seen or (#token == #seen and token < seen) then
    return redis.error_reply('` + stale + `' .. seen)
  end
  if token ~= seen then redis.call('SET', key, token) end
end
`

// stale begins the error with which check refuses a token. The highest token so far follows it.
const stale = "WEIRSTALE "

// parseStale returns the token in an error of check, or zero for any other error. A script's error is only text.
func parseStale(err error) lease.Token {
	text, ok := strings.CutPrefix(err.Error(), stale)
	if !ok {
		return 0
	}
	seen, _ := strconv.ParseInt(text, 10, 64)
	return lease.Token(seen)
}

// A Script is Lua that writes behind a fence.
type Script struct{ script *redis.Script }

// NewScript takes a script as EVAL would.
func NewScript(lua string) Script { return Script{redis.NewScript(check + lua)} }

var raise = NewScript("return 1")

// A Fence is the key weir:fence:{NAME}. It is a lease.Fence. In a cluster, the keys
// that it guards must have {NAME} in them too.
type Fence struct {
	client redis.Scripter
	tokens tokencheck.Checker
}

// New returns a fence on a Redis, and does no I/O. Name it after its lease, since the tokens of two leases
// cannot be compared.
func New(client redis.Scripter, name string) (*Fence, error) {
	if err := lease.CheckName(name); err != nil {
		return nil, fmt.Errorf("the fence's %w", err)
	}
	return &Fence{client: client, tokens: tokencheck.Checker{Fence: name}}, nil
}

// Run runs script unless the fence has seen a newer token, and then the command's
// error wraps lease.ErrStale. As with EVAL, a script that returns nothing gives redis.Nil.
func (f *Fence) Run(ctx context.Context, token lease.Token, script Script, keys []string, args ...any) *redis.Cmd {
	if err := f.tokens.Check(token, 0); err != nil {
		return redis.NewCmdResult(nil, err)
	}
	keys = append(slices.Clip(keys), "weir:fence:{"+f.tokens.Fence+"}")
	args = append(slices.Clip(args), int64(token))
	cmd := script.script.Run(ctx, f.client, keys, args...)
	err := cmd.Err()
	if err == nil {
		return cmd
	}
	if seen := parseStale(err); seen > token {
		cmd.SetErr(f.tokens.Check(token, seen))
	} else if rediserr.IsRefusal(f.client, err) {
		cmd.SetErr(rediserr.Explain(f.client, err))
	}
	return cmd
}

// Raise implements lease.Fence. Run raises the fence too, at a token's first write.
func (f *Fence) Raise(ctx context.Context, token lease.Token) error {
	return f.Run(ctx, token, raise, nil).Err()
}

// Refusals counts the writes that had a stale token.
func (f *Fence) Refusals() int64 { return f.tokens.Refusals.Load() }
