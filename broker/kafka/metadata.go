package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/broker/internal/hosts"
	"github.com/weir/weir/internal/base/pause"
)

const (
	// Any node can give metadata. If one has not answered after hedgeDelay, the next is asked too.
	hedgeDelay = 500 * time.Millisecond
	maxHedges  = 3

	// answerTimeout bounds a request that nothing repeats, with its connection and login.
	answerTimeout = 15 * time.Second

	// nodeInterval is how often the list of nodes is read, which is how soon a dropped one is noticed.
	nodeInterval = time.Second
)

var errNoLeader = errors.New("it has no leader, since the nodes that have it are down")

// metadataRequest asks about these topics and no others, and never lets the broker create them.
func metadataRequest(topics ...string) *kmsg.MetadataRequest {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{} // nil would ask about all
	for _, topic := range topics {
		t := kmsg.NewMetadataRequestTopic()
		t.Topic = &topic
		req.Topics = append(req.Topics, t)
	}
	return req
}

// An answer is the result of one of several requests for the same metadata.
type answer struct {
	resp *kmsg.MetadataResponse
	err  error
}

// send runs a request in the background. The end of ctx does not cancel it, since that would close
// a connection that other requests share. It ends with its timeout or its client.
func send(ctx context.Context, to kmsg.Requestor, req *kmsg.MetadataRequest, answers chan<- answer) {
	go func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), answerTimeout)
		defer cancel()
		resp, err := req.RequestWith(ctx, to)
		answers <- answer{resp, err}
	}()
}

// readMetadata describes topics without waiting for a frozen node. The client sends each request to its next node.
func readMetadata(ctx context.Context, client *kgo.Client, topics ...string) (*kmsg.MetadataResponse, error) {
	return requestMetadata(ctx, client, func() *kmsg.MetadataRequest { return metadataRequest(topics...) })
}

// requestMetadata is readMetadata for any request. Each node gets a new one, since the client writes to it.
func requestMetadata(ctx context.Context, client *kgo.Client, newRequest func() *kmsg.MetadataRequest) (*kmsg.MetadataResponse, error) {
	if resp := askOnlyNode(ctx, client, newRequest()); resp != nil {
		return resp, nil
	}
	answers := make(chan answer, maxHedges)
	for sent := 0; ; sent++ {
		if sent < maxHedges {
			send(ctx, client, newRequest(), answers)
		}
		select {
		case a := <-answers:
			return a.resp, a.err
		case <-time.After(hedgeDelay):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// askOnlyNode asks the node of a cluster that has just one, and returns nil unless that soon answers that it is still
// alone. While one request is under way there, the client would send the next to a seed, over a second connection to that node.
func askOnlyNode(ctx context.Context, client *kgo.Client, req *kmsg.MetadataRequest) *kmsg.MetadataResponse {
	nodes := client.DiscoveredBrokers()
	if len(nodes) != 1 {
		return nil
	}
	answers := make(chan answer, 1)
	send(ctx, nodes[0], req, answers)
	select {
	case a := <-answers:
		if a.err == nil && a.resp.ErrorCode == 0 && len(a.resp.Brokers) == 1 {
			return a.resp
		}
	case <-time.After(hedgeDelay):
	case <-ctx.Done():
	}
	return nil
}

// ping asks a client's seeds in turn until one answers, and learns the nodes from it. Unlike
// other requests it is not retried, so a wrong address or password shows at once.
func (b *Broker) ping(ctx context.Context, client *kgo.Client) error {
	seeds := client.SeedBrokers()
	outcome, err := hosts.Race(ctx, seedsOf(client), hedgeDelay, func(ctx context.Context, i int) (*kmsg.MetadataResponse, error) {
		answers := make(chan answer, 1)
		send(ctx, seeds[i], metadataRequest(), answers)
		select {
		case a := <-answers:
			return a.resp, a.err
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}, nil)
	if err != nil {
		return err
	}
	b.nodes.update(outcome.Value.Brokers, outcome.Silent...)
	return nil
}

// refreshNodes learns which nodes the cluster has now.
func (b *Broker) refreshNodes(ctx context.Context, client *kgo.Client) error {
	resp, err := readMetadata(ctx, client)
	if err == nil {
		b.nodes.update(resp.Brokers)
	}
	return err
}

// watchNodes keeps the list of nodes up to date until ctx ends.
func (b *Broker) watchNodes(ctx context.Context, client *kgo.Client) {
	began := time.Now()
	for pause.For(ctx, pause.UntilTick(began, nodeInterval)) {
		attempt, cancel := context.WithTimeout(ctx, requestTimeout)
		_ = b.refreshNodes(attempt, client) // the requests that matter report a cluster that is away
		cancel()
	}
}
