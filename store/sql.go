package store

import (
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite" // registers itself

	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/sqldb"
)

// idleConnections is above database/sql's 2, under which a busy pool keeps reconnecting.
const idleConnections = 16

// SQL is a database. Close its Pool.
type SQL struct {
	sqldb.DB[*sql.Tx]
	Pool *sql.DB
}

var sqlOpeners = map[string]func(string, options) (*SQL, error){
	"postgres": openPostgres, "postgresql": openPostgres, "mysql": openMySQL, "sqlite": openSQLite,
}

// OpenSQL returns a pool for the database at one of these URLs:
//
//	postgres://[USER:PASSWORD@]HOST[:PORT]/DATABASE[?PARAMS]   as libpq does
//	mysql://[USER:PASSWORD@]HOST[:PORT]/DATABASE[?PARAMS]
//	sqlite:///PATH
//
// PostgreSQL may be behind PgBouncer, in transaction mode too. Of several hosts it takes the one that
// accepts writes. MySQL's parameters are tls, cacertfile, certfile, keyfile and
// server_name_indication. An SQLite file is made if it is missing, and put in WAL mode.
func OpenSQL(url string, opts ...Option) (*SQL, error) {
	scheme := brokerurl.Scheme(url)
	open := sqlOpeners[scheme]
	if open == nil {
		return nil, errors.New("the URL must start with postgres://, mysql:// or sqlite:///")
	}
	db, err := open(scheme+strings.TrimSpace(url)[len(scheme):], resolve(opts))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", scheme, err)
	}
	db.Pool.SetMaxIdleConns(idleConnections)
	return db, nil
}

func openPostgres(raw string, o options) (*SQL, error) {
	// A password with an unencoded / ? # or @ is refused. Part of it would be taken for the host, and shown in errors.
	_, rest, _ := strings.Cut(raw, "://")
	if strings.LastIndex(rest, "@") > strings.IndexAny(rest+"/", "/?#@") {
		return nil, brokerurl.ErrEncoding
	}
	cfg, err := pgx.ParseConfig(inLibpqTerms(raw))
	if unread, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, unread
	} else if err != nil {
		// pgx quotes the URL, and cannot find the password in one that it cannot read.
		return nil, errors.New("the URL is not one that libpq takes; check its port and its parameters, such as sslmode, and percent-encode the password")
	}
	cfg.DialFunc = pgconn.DialFunc(o.dial)
	// pgx's default is named prepared statements, which live on one server connection. A pooler in transaction
	// mode changes that connection under the client. This mode names none, and converts arguments just the same.
	if !strings.Contains(raw, "default_query_exec_mode=") && cfg.DescriptionCacheCapacity > 0 {
		cfg.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	}
	// Of several hosts pgx would take the first that answers, which after a failover is the standby.
	hasSeveralHosts := slices.ContainsFunc(cfg.Fallbacks, func(f *pgconn.FallbackConfig) bool { return f.Host != cfg.Host || f.Port != cfg.Port })
	if hasSeveralHosts && cfg.ValidateConnect == nil && !strings.Contains(raw, "target_session_attrs=") {
		cfg.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	pool := stdlib.OpenDB(*cfg)
	return &SQL{sqldb.Postgres(pool), pool}, nil
}

// inLibpqTerms renames the parameters for TLS files from those of weir's other URLs to libpq's.
func inLibpqTerms(raw string) string {
	base, query, _ := strings.Cut(raw, "?")
	renamed := strings.NewReplacer("&cacertfile=", "&sslrootcert=", "&certfile=", "&sslcert=", "&keyfile=", "&sslkey=").Replace("&" + query)[1:]
	if renamed == query {
		return raw
	}
	if !strings.Contains(query, "sslmode=") {
		renamed += "&sslmode=verify-full"
	}
	return base + "?" + renamed
}

func openMySQL(raw string, o options) (*SQL, error) {
	u, err := parseOneHost(raw, map[string]int{"mysql": 3306}, append([]string{"tls"}, brokerurl.TLSParams...))
	if err != nil {
		return nil, err
	}
	if u.Path == "" {
		return nil, errors.New("the URL lacks a database; end it in /NAME")
	}
	cfg := mysql.NewConfig()
	cfg.Net = "tcp"
	cfg.Addr = u.Hosts[0]
	cfg.DBName = u.Path
	cfg.User = u.User.Username()
	cfg.Passwd, _ = u.User.Password()
	// Otherwise each statement is prepared first, in a round trip of its own.
	cfg.InterpolateParams = true
	cfg.DialFunc = o.dial
	cfg.Logger = &mysql.NopLogger{}
	cfg.TLS, err = brokerurl.Once(u.OptionalTLS())
	if err != nil {
		return nil, err
	}
	connector, err := mysql.NewConnector(cfg)
	if err != nil {
		return nil, err
	}
	pool := sql.OpenDB(connector)
	return &SQL{sqldb.MySQL(pool), pool}, nil
}

func openSQLite(raw string, _ options) (*SQL, error) {
	// A relative path would be another file for each folder that a candidate starts in.
	u, err := url.Parse(raw)
	if err != nil || u.Host != "" || u.User != nil || strings.HasSuffix("/"+u.Path, "/") || strings.ContainsAny(raw, "?#") {
		return nil, errors.New("the URL must be a file's absolute path and nothing else, as in sqlite:///var/lib/weir.db; percent-encode ? # and %")
	}
	if _, err := os.Stat(filepath.Dir(u.Path)); err != nil {
		return nil, fmt.Errorf("the file's folder: %w", err)
	}
	file := url.URL{Scheme: "file", Path: u.Path, RawQuery: "_pragma=busy_timeout(2000)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)"}
	pool, err := sql.Open("sqlite", file.String())
	return &SQL{sqldb.SQLite(pool), pool}, err
}
