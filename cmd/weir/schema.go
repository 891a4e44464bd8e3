package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/config"
	"github.com/weir/weir/sqldb"
)

func schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema (postgres | mysql | sqlite) [inbox] [outbox] [dedupe] [leases] [fences]",
		Short: "Print the SQL that makes weir's tables",
		Long: `Print the SQL that makes weir's tables, or only those named, for your own migrations.
weir makes them itself if it is allowed to. The statements change nothing that exists.`,
		Example:               "  weir schema postgres inbox | psql shop",
		DisableFlagsInUseLine: true,
		RunE:                  printSchema,
	}
}

func printSchema(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return errors.New("name the database: postgres, mysql or sqlite")
	}
	name := strings.NewReplacer("postgresql", "postgres", "mariadb", "mysql").Replace(strings.ToLower(args[0]))
	dialect, err := config.OneOf(sqldb.DialectPostgres, sqldb.DialectMySQL, sqldb.DialectSQLite)(name)
	if err != nil {
		return err
	}
	var tables []sqldb.Table
	for _, arg := range args[1:] {
		name, err := config.OneOf("inbox", "outbox", "dedupe", "leases", "fences")(strings.TrimPrefix(strings.ToLower(arg), "weir_"))
		if err != nil {
			return err
		}
		tables = append(tables, sqldb.Table("weir_"+name))
	}
	if slices.Contains(tables, sqldb.Outbox) && !slices.Contains(tables, sqldb.Leases) {
		tables = append(tables, sqldb.Leases) // the relay needs it
	}
	if tables == nil {
		tables = sqldb.Tables()
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), strings.Join(sqldb.Schema(dialect, tables...), ";\n\n")+";")
	return failed(err)
}
