package config

import (
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/spf13/pflag"

	"github.com/weir/weir/internal/base/logqueue"
)

// Log is the settings that say how a command logs.
type Log struct {
	level  slog.Level
	format string
}

// AddFlags defines --log-level and --log-format.
func (l *Log) AddFlags(flags *pflag.FlagSet) {
	Define(flags, &l.level, parseLevel, "log-level", "level", "info", "the lowest level to log: debug, info, warn or error")
	DefineChoice(flags, &l.format, "log-format", "format", "text or json", "text", "json")
}

func parseLevel(text string) (level slog.Level, err error) {
	name := strings.TrimSuffix(strings.ToLower(text), "ing") // "warning" is "warn"
	if level.UnmarshalText([]byte(name)) != nil {
		return 0, fmt.Errorf("%q is not debug, info, warn or error", text)
	}
	return level, nil
}

// Logger returns a logger that writes to w through a queue, so that a full pipe does not hold up the work.
func (l *Log) Logger(w io.Writer) *slog.Logger {
	opts := &slog.HandlerOptions{Level: l.level}
	if l.format == "json" {
		return logqueue.New(slog.NewJSONHandler(w, opts)).Logger()
	}
	return logqueue.New(slog.NewTextHandler(w, opts)).Logger()
}
