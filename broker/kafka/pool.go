package kafka

import (
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// recordPool lets the client reuse its records, which are of no use once they
// are messages. It implements kgo.PoolRecords.
type recordPool struct{ pool sync.Pool }

func (p *recordPool) GetRecords(int) []kgo.Record {
	if records, ok := p.pool.Get().(*[]kgo.Record); ok {
		return *records
	}
	return nil
}

func (p *recordPool) PutRecords(records []kgo.Record) { p.pool.Put(&records) }
