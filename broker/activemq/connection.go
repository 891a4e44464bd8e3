package activemq

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/Azure/go-amqp"
	"golang.org/x/sync/semaphore"

	"github.com/weir/weir/internal/base/brokerurl"
)

const (
	// silenceLimit is how long the broker may send nothing, not even a keepalive.
	silenceLimit = 20 * time.Second

	// blockedLimit is how long it may read nothing, as when a queue is full.
	blockedLimit = 5 * time.Minute

	requestTimeout = 10 * time.Second
	closeTimeout   = 3 * time.Second
)

// A connection has one session for its links.
type connection struct {
	*amqp.Conn
	session *amqp.Session
	socket  *cork
	host    string
	classic bool

	management management
}

// A host that has let a dial wait for silentAfter in vain, as one does whose machine is gone, is tried last for silentFor.
const (
	silentAfter = 2 * time.Second
	silentFor   = time.Minute
)

// dial tries the hosts in turn. name begins the client id, which must not be in use.
func (b *Broker) dial(ctx context.Context, name string) (conn *connection, err error) {
	for _, host := range b.hosts.InOrder() {
		began := time.Now()
		conn, err = b.dialHost(ctx, host, name)
		if err == nil {
			b.hosts.Answered(host)
		} else if time.Since(began) > silentAfter {
			b.hosts.Failed(host)
		}
		if err == nil || misconfigured(err) != nil || ctx.Err() != nil {
			break
		}
	}
	return conn, err
}

func (b *Broker) dialHost(ctx context.Context, host, name string) (*connection, error) {
	login, err := b.login()
	if err != nil {
		return nil, err
	}
	opts := &amqp.ConnOptions{SASLType: login}
	opts.HostName, _, _ = net.SplitHostPort(host)
	if b.configure != nil {
		b.configure(opts)
	}
	opts.ContainerID = name + " " + rand.Text()[:8]
	opts.IdleTimeout = silenceLimit
	opts.WriteTimeout = blockedLimit

	socket, err := b.common.Dial(ctx, host)
	if err != nil {
		return nil, err
	}
	c := &connection{socket: &cork{Conn: socket}, host: host, management: management{turn: semaphore.NewWeighted(1)}}
	ctx, cancel := context.WithTimeout(ctx, brokerurl.DialTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, c.closeSocket)()
	c.Conn, err = amqp.NewConn(context.WithoutCancel(ctx), newRepairingConn(c.socket), opts)
	if err == nil {
		c.session, err = c.NewSession(ctx, nil)
	}
	if err == nil {
		product, _ := c.Properties()["product"].(string)
		c.classic = !strings.Contains(strings.ToLower(product), "artemis")
		return c, nil
	}
	err = classifyLogin(err)
	if misconfigured(err) == nil {
		err = fmt.Errorf("no answer in AMQP 1.0 from %s; if the broker is up, check that this is its AMQP port, and whether that needs activemqs:// (%w)", host, err)
	}
	c.closeSocket()
	return nil, err
}

func (c *connection) closeSocket() { _ = c.socket.Close() }

func (c *connection) close() {
	defer time.AfterFunc(closeTimeout/8, c.closeSocket).Stop()
	_ = c.Close() // what had to be confirmed has been
}

// accept settles messages in order, each on the link that it came from. Only a later round trip confirms that.
func (c *connection) accept(ctx context.Context, r *amqp.Receiver, msgs []*amqp.Message) error {
	for chunk := range slices.Chunk(msgs, 1024) {
		err := c.socket.together(func() (err error) {
			for i := 0; err == nil && i < len(chunk); i++ {
				err = r.AcceptMessage(ctx, chunk[i])
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// keepalive is how often the broker asks to hear from a client, or zero. Both brokers drop one after twice
// that time. The client reads it from the broker, but has no method for it.
func (c *connection) keepalive() time.Duration {
	return time.Duration(reflect.ValueOf(c.Conn).Elem().FieldByName("peerIdleTimeout").Int())
}

// roundTrip needs no right.
func (c *connection) roundTrip(ctx context.Context) error {
	session, err := c.NewSession(ctx, nil)
	if err != nil {
		return err
	}
	return session.Close(ctx)
}

// An address is a queue, or a topic, which gives each message to all who listen at the time.
type address struct{ kind, name string }

func queueAt(name string) address { return address{"queue", name} }
func topicAt(name string) address { return address{"topic", name} }

// addressText gives Classic its prefix. Artemis goes by the link's capability.
func (c *connection) addressText(a address) string {
	if c.classic {
		return a.kind + "://" + a.name
	}
	return a.name
}

// sender and receiver create what is missing, if the broker's settings allow.
func (c *connection) sender(ctx context.Context, a address) (*amqp.Sender, error) {
	return c.session.NewSender(ctx, c.addressText(a), &amqp.SenderOptions{TargetCapabilities: []string{a.kind}})
}

func (c *connection) receiver(ctx context.Context, a address, opts amqp.ReceiverOptions) (*amqp.Receiver, error) {
	opts.SourceCapabilities = []string{a.kind}
	return c.session.NewReceiver(ctx, c.addressText(a), &opts)
}

const manualCredit = -1

// detach returns nil once the broker has dealt with all that went over the link.
func detach(link interface{ Close(context.Context) error }) error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	return link.Close(ctx)
}

// receiveWithin returns nil if nothing comes.
func receiveWithin(ctx context.Context, r *amqp.Receiver, wait time.Duration) (*amqp.Message, error) {
	if m := r.Prefetched(); m != nil {
		return m, nil
	}
	waiting, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	m, err := r.Receive(waiting, nil)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, ctx.Err()
	}
	return m, err
}

// quietTime is how long a link is silent, after a round trip, before its reader believes that it has all.
// The client cannot ask for the end of a queue.
const quietTime = 150 * time.Millisecond

// receiveIfAny is receiveWithin for a reader that must not take a slow broker for an empty queue.
func (c *connection) receiveIfAny(ctx context.Context, r *amqp.Receiver, wait time.Duration) (*amqp.Message, error) {
	m, err := receiveWithin(ctx, r, wait/2)
	if m == nil && err == nil {
		err = c.roundTrip(ctx)
		if err == nil {
			return receiveWithin(ctx, r, wait/2)
		}
	}
	return m, err
}

// browseLimit is the most messages that Classic shows to a browser by default.
const browseLimit = 400

// browse returns the first messages of a queue, and leaves them there. It waits for as many as it expects for longer.
func (c *connection) browse(ctx context.Context, queue string, expected int64) (msgs []*amqp.Message, err error) {
	r, err := c.receiver(ctx, queueAt(queue), amqp.ReceiverOptions{SourceDistributionMode: amqp.SourceDistributionModeCopy, Credit: browseLimit})
	if err != nil {
		return nil, err
	}
	defer func() { err = cmp.Or(err, detach(r)) }()
	for len(msgs) < browseLimit {
		wait := quietTime
		if int64(len(msgs)) < expected {
			wait *= 10
		}
		m, err := c.receiveIfAny(ctx, r, wait)
		if m == nil {
			return msgs, err
		}
		msgs = append(msgs, m)
	}
	return msgs, nil
}

// A lazyConn is a connection that is opened on first use, and again once it has failed.
type lazyConn struct {
	broker  *Broker
	name    string
	dialing *semaphore.Weighted

	mu   sync.Mutex
	conn *connection
}

func (b *Broker) newLazyConn(name string) *lazyConn {
	return &lazyConn{broker: b, name: name, dialing: semaphore.NewWeighted(1)}
}

func (l *lazyConn) get(ctx context.Context) (*connection, error) {
	if err := l.dialing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer l.dialing.Release(1)
	l.mu.Lock()
	conn := l.conn
	l.mu.Unlock()
	if conn != nil {
		select {
		case <-conn.Done():
		default:
			return conn, nil
		}
	}
	conn, err := l.broker.dial(ctx, l.name)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conn = conn
	return conn, cmp.Or(misconfigured(err), err)
}

// use also drops a connection whose session has ended, which no later link could use.
func (l *lazyConn) use(ctx context.Context, fn func(*connection) error) error {
	conn, err := l.get(ctx)
	if err != nil {
		return err
	}
	err = fn(conn)
	if _, ended := errors.AsType[*amqp.SessionError](err); ended {
		conn.close()
	}
	return err
}

func (l *lazyConn) close() {
	l.mu.Lock()
	conn := l.conn
	l.conn = nil
	l.mu.Unlock()
	if conn != nil {
		conn.close()
	}
}
