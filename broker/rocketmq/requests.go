package rocketmq

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/broker/internal/hosts"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/broker/rocketmq/internal/remoting"
)

// The codes of requests.
const (
	pullMessage      = 11
	queryOffset      = 14
	updateOffset     = 15
	createTopic      = 17
	getAllTopics     = 21
	getBrokerConfig  = 26
	searchOffset     = 29
	getMaxOffset     = 30
	getMinOffset     = 31
	heartbeat        = 34
	unregisterClient = 35
	getConsumerList  = 38
	lockQueues       = 41
	unlockQueues     = 42
	getAllOffsets    = 43
	getRoute         = 105
	getClusterInfo   = 106
	getAllGroups     = 201
	getTopicNames    = 206
	deleteGroup      = 207
	deleteInBroker   = 215
	deleteInNames    = 216
	resetOffsets     = 220 // from a broker to a consumer
	sendMessage      = 310
	sendBatch        = 320
	getTopicsOfGroup = 343
	getTopicConfig   = 351
)

// The codes of responses.
const (
	codeSystemError    = 1
	codeBusy           = 2
	codeUnsupported    = 3
	codeFlushTimeout   = 10
	codeNoSlave        = 11
	codeSlaveTimeout   = 12
	codeIllegalMessage = 13
	codeNoPermission   = 16
	codeNoTopic        = 17
	codeNothingNew     = 19
	codePullAgain      = 20
	codeOffsetMoved    = 21
	codeNotFound       = 22
	codeNoGroup        = 26
)

// toolGroup is one that every broker has, for reading without a group of one's own.
const toolGroup = "TOOLS_CONSUMER"

// retryPrefix begins the name of the topic in which RocketMQ's own clients retry a group's messages.
const retryPrefix = "%RETRY%"

// A client makes the requests that weir needs.
type client struct {
	remoting.Client
	broker *Broker

	nameServers  *hosts.List
	recentRoutes sync.Map // a *recentRoute for each topic that has a lease
	unconfirmed  sync.Map // the nodes whose last answer was that a message is not durable
	retentions   sync.Map // a knownRetention for each node
	sides        sideCache
}

// A node is the master of one of the cluster's brokers.
type node struct{ name, address string }

// A queue is one of a topic's queues on a node.
type queue struct {
	node
	topic string
	id    int
}

func (q queue) String() string { return q.name + "/" + strconv.Itoa(q.id) }

// in returns the same place in another topic.
func (q queue) in(topic string) queue { return queue{q.node, topic, q.id} }

// fields returns the fields that name the queue in a request, and more, which are pairs of name and value.
func (q queue) fields(more ...string) remoting.Fields {
	f := remoting.Fields{"topic": q.topic, "queueId": strconv.Itoa(q.id), "bname": q.name}
	for i := 0; i < len(more); i += 2 {
		f[more[i]] = more[i+1]
	}
	return f
}

func text(n int64) string { return strconv.FormatInt(n, 10) }

// call sends a request with no body.
func (c *client) call(ctx context.Context, n node, code int, fields remoting.Fields) (*remoting.Frame, error) {
	f, err := c.Call(ctx, n.address, remoting.Request{Code: code, Fields: fields})
	return f, classify(err)
}

// callWithJSON sends a request whose body is JSON.
func callWithJSON[T any](ctx context.Context, c *client, n node, code int, body T) (*remoting.Frame, error) {
	encoded, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	f, err := c.Call(ctx, n.address, remoting.Request{Code: code, Body: encoded})
	return f, classify(err)
}

// offset sends a request whose answer is an offset of a queue.
func (c *client) offset(ctx context.Context, code int, q queue, more ...string) (int64, error) {
	f, err := c.call(ctx, q.node, code, q.fields(more...))
	if err != nil {
		return 0, err
	}
	return f.Fields.Int("offset"), nil
}

// span returns the offsets that a queue has.
func (c *client) span(ctx context.Context, q queue) (s ops.Span, err error) {
	s.From, err = c.offset(ctx, getMinOffset, q)
	if err == nil {
		s.To, err = c.offset(ctx, getMaxOffset, q)
	}
	s.From = max(0, s.From)
	return s, err
}

// locate returns the first offset that was stored at or after t, or else the end.
func (c *client) locate(ctx context.Context, q queue, t time.Time) (int64, error) {
	offset, err := c.offset(ctx, searchOffset, q, "timestamp", text(t.UnixMilli()))
	if err != nil {
		return 0, err
	}
	// Older brokers answer with the nearest message, on either side.
	got, err := c.pull(ctx, q, pull{group: toolGroup, from: offset, count: 1})
	if len(got.records) > 0 && got.records[0].stored.Before(t.Truncate(time.Millisecond)) {
		offset++
	}
	if misconfigured(err) == nil && ctx.Err() == nil { // a member may lack the tools' group
		err = nil
	}
	return offset, err
}

type messageQueue struct {
	Topic  string `json:"topic"`
	Broker string `json:"brokerName"`
	ID     int    `json:"queueId"`
}

type lockRequest struct {
	Group  string         `json:"consumerGroup"`
	Holder string         `json:"clientId"`
	Queues []messageQueue `json:"mqSet"`
}

// lock takes or renews the broker's lock on a queue, which lasts for a minute, and not through its restart.
func (c *client) lock(ctx context.Context, q queue, group, holder string) (bool, error) {
	reply, err := remoting.Decode[struct{ LockOKMQSet []messageQueue }](callWithJSON(ctx, c, q.node, lockQueues, lockRequest{group, holder, []messageQueue{{q.topic, q.name, q.id}}}))
	return len(reply.LockOKMQSet) > 0, err
}

// unlock frees the broker's lock on a queue, if holder has it.
func (c *client) unlock(ctx context.Context, q queue, group, holder string) error {
	_, err := callWithJSON(ctx, c, q.node, unlockQueues, lockRequest{group, holder, []messageQueue{{q.topic, q.name, q.id}}})
	return err
}

// clientPrefix tells weir's members from a group's other consumers.
const clientPrefix = "weir@"

// consumers returns the ids of a group's consumers at one broker.
func (c *client) consumers(ctx context.Context, n node, group string) ([]string, error) {
	list, err := remoting.Decode[struct{ ConsumerIDList []string }](c.call(ctx, n, getConsumerList, remoting.Fields{"consumerGroup": group}))
	if errors.Is(err, errNoConsumers) {
		return nil, nil
	}
	return list.ConsumerIDList, err
}

// A pull asks for up to count messages. The broker sends at most 32 by default.
type pull struct {
	group string
	from  int64
	count int
	tags  []string
	wait  time.Duration
}

// pulled is the answer to a pull.
type pulled struct {
	records []record
	next    int64
	span    ops.Span

	// reset says that an administrator has moved the group to next. The broker says so only once.
	reset bool
}

// pull reads messages of a queue. Finding none is no error.
func (c *client) pull(ctx context.Context, q queue, p pull) (got pulled, err error) {
	const mayWait, hasFilter = 2, 4
	if owner, isRetry := strings.CutPrefix(q.topic, retryPrefix); isRetry && p.group == toolGroup {
		p.group = owner // no other group may read such a topic
	}
	flags := int64(hasFilter)
	if p.wait > 0 {
		flags |= mayWait
	}
	f, err := c.Call(ctx, q.address, remoting.Request{Code: pullMessage, Wait: p.wait + min(p.wait, holdSlack), Fields: q.fields(
		"consumerGroup", p.group, "queueOffset", text(p.from), "maxMsgNums", strconv.Itoa(p.count), "sysFlag", text(flags), "commitOffset", "0",
		"suspendTimeoutMillis", text(p.wait.Milliseconds()), "subscription", filterOf(p.tags), "subVersion", "0", "expressionType", "TAG",
	)})
	if code := remoting.CodeOf(err); err != nil && code != codeNothingNew && code != codePullAgain && code != codeOffsetMoved {
		return got, classify(err)
	}
	got.next = f.Fields.Int("nextBeginOffset")
	got.span = ops.Span{From: f.Fields.Int("minOffset"), To: f.Fields.Int("maxOffset")}
	got.reset = f.Code == codeOffsetMoved && f.Remark == "OFFSET_RESET"
	got.records, err = decodeRecords(f.Body)
	return got, err
}

// holdSlack is how often the broker looks for pulls that have waited long enough.
const holdSlack = 5 * time.Second

// longPoll is how long the broker holds a pull that finds nothing.
const longPoll = 5 * time.Second

const pullSize = 256

// filterOf returns the subscription expression for some tags.
func filterOf(tags []string) string {
	if len(tags) == 0 {
		return "*"
	}
	return strings.Join(tags, "||")
}

// scan reads the records of a span.
func (c *client) scan(ctx context.Context, q queue, group string, s ops.Span, each func(*record) error) error {
	for s.From < s.To {
		got, err := c.pull(ctx, q, pull{group: group, from: s.From, count: int(min(s.To-s.From, pullSize))})
		for i := 0; err == nil && i < len(got.records) && got.records[i].offset < s.To; i++ {
			err = each(&got.records[i])
		}
		if err != nil || got.next <= s.From { // the queue has become shorter
			return err
		}
		s.From = got.next
	}
	return nil
}

// recordAt returns the record at an offset, or nil if the queue has none there.
func (c *client) recordAt(ctx context.Context, q queue, group string, offset int64) (*record, error) {
	if offset < 0 {
		return nil, nil
	}
	got, err := c.pull(ctx, q, pull{group: group, from: offset, count: 1})
	if len(got.records) == 0 {
		return nil, err
	}
	return &got.records[0], err
}
