package config

import (
	"errors"
	"time"
)

// Inbox names the database in which the handler records the ids of its messages.
type Inbox struct {
	URL       string // "" for none
	Retention time.Duration
}

func (i Inbox) check() error {
	if i.URL == "" && i.Retention != 0 {
		return errors.New("--inbox-retention needs --inbox")
	}
	return nil
}
