package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A topicLayout is a topic's id, and the leader of each of its partitions.
type topicLayout struct {
	id      kadm.TopicID
	leaders []int32
	epochs  []int32 // of the leaders
}

// newestLayout describes a topic by the newest of what the cluster's nodes know. One node's metadata can be
// behind, so that it denies a topic or partition that has records, or names a leader that has been replaced.
//
// It returns once most nodes have answered, if one of them knows the wanted number of partitions. Otherwise it
// gives the rest a moment more.
func newestLayout(ctx context.Context, client *kgo.Client, topic string, wanted int) (topicLayout, error) {
	first, err := readMetadata(ctx, client, topic)
	if err != nil {
		return topicLayout{}, err
	}
	var poll layoutPoll
	poll.add(answer{resp: first})
	nodes := len(first.Brokers)
	if nodes == 1 || isDenial(poll.topicErr) {
		return poll.result()
	}

	answers := make(chan answer, nodes)
	for _, node := range first.Brokers {
		send(ctx, client.Broker(int(node.NodeID)), metadataRequest(topic), answers)
	}
	poll.answered = 0 // the first node is among those
	patience := time.After(hedgeDelay)
	for pending := nodes; pending > 0; {
		isComplete := len(poll.leaders) >= max(1, wanted)
		if isComplete && 2*poll.answered > nodes || patience == nil && 2*poll.answered >= nodes {
			break
		}
		select {
		case a := <-answers:
			pending--
			poll.add(a)
		case <-patience:
			patience = nil
		case <-ctx.Done():
			return topicLayout{}, ctx.Err()
		}
	}
	if poll.answered == 0 || 2*poll.answered < nodes {
		return topicLayout{}, fmt.Errorf("only %d of %d nodes answer: %w", poll.answered, nodes, cmp.Or(poll.nodeErr, errNoNodes))
	}
	return poll.result()
}

var errNoNodes = errors.New("a node that has just started knows of no others")

// A layoutPoll merges the answers of several nodes.
type layoutPoll struct {
	topicLayout
	answered int
	nodeErr  error // of a node that did not answer
	topicErr error // of a node that said something else than that the topic is unknown
}

// add takes from an answer each partition that is new, or has a newer leader.
func (p *layoutPoll) add(a answer) {
	if a.err != nil || len(a.resp.Topics) == 0 {
		p.nodeErr = cmp.Or(a.err, errNotListed)
		return
	}
	p.answered++
	t := &a.resp.Topics[0]
	if err := kerr.ErrorForCode(t.ErrorCode); err != nil {
		if !errors.Is(err, kerr.UnknownTopicOrPartition) {
			p.topicErr = err
		}
		return
	}
	if p.leaders == nil {
		p.id = t.TopicID
	} else if isRecreated(p.id, t.TopicID) {
		p.topicErr = kerr.InconsistentTopicID
		return
	}
	for _, partition := range t.Partitions {
		p.addPartition(&partition)
	}
}

func (p *layoutPoll) addPartition(partition *kmsg.MetadataResponseTopicPartition) {
	i := int(partition.Partition)
	for len(p.leaders) <= i {
		p.leaders = append(p.leaders, -1)
		p.epochs = append(p.epochs, -1)
	}
	if partition.LeaderEpoch > p.epochs[i] || partition.LeaderEpoch == p.epochs[i] && p.leaders[i] < 0 {
		p.leaders[i] = partition.Leader
		p.epochs[i] = partition.LeaderEpoch
	}
}

// result returns the layout. It says that the topic is unknown only if all answers did.
func (p *layoutPoll) result() (topicLayout, error) {
	if p.answered == 0 {
		return topicLayout{}, p.nodeErr
	}
	if p.leaders == nil || errors.Is(p.topicErr, kerr.InconsistentTopicID) {
		return topicLayout{}, cmp.Or[error](p.topicErr, kerr.UnknownTopicOrPartition)
	}
	return p.topicLayout, nil
}
