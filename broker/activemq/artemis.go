package activemq

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/weir/weir/broker"
)

const managementAddress = "activemq.management"

// manage calls an operation of Artemis's. What it lists comes as JSON within a JSON string.
func (c *connection) manage(ctx context.Context, operation string, args ...any) (json.RawMessage, error) {
	body, _ := json.Marshal(args) // they are text and numbers
	next, err := c.request(ctx, &amqp.Message{
		Value: string(body), Properties: &amqp.MessageProperties{},
		ApplicationProperties: map[string]any{"_AMQ_ResourceName": "broker", "_AMQ_OperationName": operation},
	})
	if _, rejected := errors.AsType[*amqp.Error](err); rejected { // for a missing permission, with no word of that
		return nil, fmt.Errorf("%w: %w", broker.ErrDenied, err)
	} else if err != nil {
		return nil, err
	}
	reply, err := next()
	if err != nil {
		return nil, err
	}
	text, _ := reply.Value.(string)
	if reply.ApplicationProperties["_AMQ_OperationSucceeded"] != true {
		return nil, fmt.Errorf("%s: %.300s", operation, text)
	}
	var results [1]string
	_ = json.Unmarshal([]byte(text), &results) // an operation that lists nothing leaves it empty
	return json.RawMessage(results[0]), nil
}

// list returns the rows of one of the console's tables in which a field has a value.
func list[Row any](ctx context.Context, c *connection, operation, field, value string) ([]Row, error) {
	const allRows = -1
	filter, _ := json.Marshal(map[string]string{"field": field, "operation": "EQUALS", "value": value})
	text, err := c.manage(ctx, operation, string(filter), allRows, allRows)
	if err != nil {
		return nil, err
	}
	var page struct{ Data []Row }
	err = json.Unmarshal(text, &page)
	return page.Data, err
}

// queueFlags are the settings of an Artemis queue that bear on a promise.
type queueFlags struct {
	Address        string `json:"address"`
	Routing        string `json:"routingType"`
	Filter         string `json:"filter"`
	Durable        bool   `json:"durable,string"`
	Paused         bool   `json:"paused,string"`
	Purges         bool   `json:"purgeOnNoConsumers,string"`
	LastValue      bool   `json:"lastValue,string"`
	RingSize       int64  `json:"ringSize,string"`
	Rebalances     bool   `json:"groupRebalance,string"`
	PausesDispatch bool   `json:"groupRebalancePauseDispatch,string"`
	GroupBuckets   int    `json:"groupBuckets,string"`
}

// movesGroups reports whether the queue may give a group to one consumer while another has messages of it.
func (f *queueFlags) movesGroups() bool {
	return f != nil && (f.Rebalances && !f.PausesDispatch || f.GroupBuckets == 0)
}

type queueRow struct {
	queueFlags
	Messages   int64 `json:"messageCount,string"`
	Delivering int64 `json:"deliveringCount,string"`
	Scheduled  int64 `json:"scheduledCount,string"`
	Consumers  int   `json:"consumerCount,string"`
}

// describeQueue asks Artemis for a queue's counts and flags.
func (c *connection) describeQueue(ctx context.Context, queue string) (queueState, error) {
	rows, err := list[queueRow](ctx, c, "listQueues", "name", queue)
	if err != nil {
		return queueState{}, err
	}
	if len(rows) == 0 {
		return queueState{}, broker.ErrNoDestination
	}
	r := &rows[0]
	return queueState{messages: r.Messages - r.Scheduled, delivering: r.Delivering, consumers: r.Consumers, flags: &r.queueFlags}, nil
}

// listeners asks Artemis for the client ids of a topic's consumers.
func (c *connection) listeners(ctx context.Context, topic string) (ids []string, err error) {
	rows, err := list[struct{ ClientID string }](ctx, c, "listConsumers", "address", topic)
	for _, row := range rows {
		ids = append(ids, row.ClientID)
	}
	return ids, err
}

// addressSettings are the settings of an Artemis address. The broker leaves out those that have its default.
type addressSettings struct {
	FullPolicy      string `json:"addressFullMessagePolicy"`
	ExpiryDelay     int64  `json:"expiryDelay"`
	MaxExpiryDelay  int64  `json:"maxExpiryDelay"`
	SlowPolicy      string `json:"slowConsumerPolicy"`
	SlowThreshold   int64  `json:"slowConsumerThreshold"`
	RedeliveryDelay int64  `json:"redeliveryDelay"`

	Limit *deliveryLimit `json:"maxDeliveryAttempts"`
}

// expiry returns after how long the address expires a message that has no expiry of its own, or zero for never.
func (s *addressSettings) expiry() time.Duration {
	if s.ExpiryDelay > 0 {
		return time.Duration(s.ExpiryDelay) * time.Millisecond
	}
	return time.Duration(max(0, s.MaxExpiryDelay)) * time.Millisecond
}

func (b *Broker) settingsOf(ctx context.Context, address string) (s addressSettings, err error) {
	err = b.withManagement(ctx, func(ctx context.Context, c *connection) (err error) {
		s, err = addressSettingsOf[addressSettings](ctx, c, address)
		return err
	})
	return s, err
}

// addressSettingsOf returns the sum of all settings that match an address.
func addressSettingsOf[Settings any](ctx context.Context, c *connection, address string) (s Settings, err error) {
	text, err := c.manage(ctx, "getAddressSettingsAsJSON", address)
	if err == nil {
		err = json.Unmarshal(text, &s)
	}
	return s, err
}
