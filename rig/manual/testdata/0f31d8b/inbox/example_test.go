package inbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	_ "modernc.org/sqlite"

	"github.com/weir/weir"
	"github.com/weir/weir/inbox"
	"github.com/weir/weir/sqldb"
)

type payment struct {
	ID int `json:"payment_id"`
}

func Example() {
	pool, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		log.Fatal(err)
	}
	pool.SetMaxOpenConns(1) // each connection to :memory: is another database
	if _, err := pool.Exec("CREATE TABLE payments (id INTEGER CHECK (id > 0))"); err != nil {
		log.Fatal(err)
	}

	box, err := inbox.New(sqldb.SQLite(pool), inbox.Config{Group: "billing", ID: weir.JSONField("payment_id")},
		inbox.JSON(func(ctx context.Context, tx *sql.Tx, _ *weir.Message, p payment) error {
			_, err := tx.ExecContext(ctx, "INSERT INTO payments VALUES (?)", p.ID)
			return err
		}))
	if err != nil {
		log.Fatal(err)
	}

	// In a program, box.Handle is the Handler of a weir.Config.
	for _, body := range []string{`{"payment_id": 1}`, `{"payment_id": 2}`, `{"payment_id": 1}`} {
		if err := box.Handle(context.Background(), &weir.Message{Topic: "payments", Value: []byte(body)}); err != nil {
			log.Fatal(err)
		}
	}
	var rows int
	if err := pool.QueryRow("SELECT count(*) FROM payments").Scan(&rows); err != nil {
		log.Fatal(err)
	}
	fmt.Println(rows, "payments,", box.Duplicates(), "duplicate")
	// Output: 2 payments, 1 duplicate
}
