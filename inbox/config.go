package inbox

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/stores/ids"
	"github.com/weir/weir/sqldb"
)

// Defaults of Config.
const (
	DefaultConnections = 4
	DefaultBatchSize   = 100
	DefaultRetention   = ids.DefaultRetention
)

const maxBatchSize = 1000

// Config describes an inbox. It needs a Group.
type Config struct {
	// Group is whom the ids are kept for; as a rule, the Consumer's group.
	Group string

	// ID takes a business key, so that a message which is published twice is also
	// applied once. Default the message's own id. Each topic has its own ids.
	ID weir.Field

	// Retention is how long an id is kept, by the database's clock. Default 14 days.
	Retention time.Duration

	// Connections is how many transactions are open at once, and so how many
	// handlers run. Default 4, and on SQLite 1.
	Connections int

	// BatchSize is the most messages in a transaction, up to 1,000. A transaction
	// takes those that wait, and never waits to fill. Default 100. It is not for NewBatch.
	BatchSize int

	// MaxIdle is how long the server lets a transaction wait for its next statement,
	// and so how long a frozen member keeps its locks. Default 10s.
	MaxIdle time.Duration

	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// resolve fills in the defaults, and reports all mistakes together.
func (c *Config) resolve(dialect sqldb.Dialect) error {
	if dialect == sqldb.DialectSQLite {
		c.Connections = cmp.Or(c.Connections, 1)
	}
	c.Connections = cmp.Or(c.Connections, DefaultConnections)
	c.BatchSize = cmp.Or(c.BatchSize, DefaultBatchSize)
	c.MaxIdle = cmp.Or(c.MaxIdle, sqldb.DefaultMaxIdle)
	c.Logger = cmp.Or(c.Logger, slog.Default())

	errs := []error{ids.Resolve(c.Group, &c.Retention)}
	if c.Connections < 0 {
		errs = append(errs, fmt.Errorf("Config.Connections is %d; it must be positive", c.Connections))
	}
	if c.BatchSize < 0 || c.BatchSize > maxBatchSize {
		errs = append(errs, fmt.Errorf("Config.BatchSize is %d; use 1 to %d", c.BatchSize, maxBatchSize))
	}
	if c.MaxIdle < time.Second || c.MaxIdle > 24*time.Hour {
		errs = append(errs, fmt.Errorf("Config.MaxIdle is %v; use 1s to 24h", c.MaxIdle))
	}
	return errors.Join(errs...)
}
