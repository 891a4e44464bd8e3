package activemq

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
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

// A connection is an AMQP connection with one session for its links.
type connection struct {
	*amqp.Conn
	session *amqp.Session
	socket  *cork
	host    string
	classic bool

	// released says that the driver has ended the connection while it was open. Its sessions share that.
	released *atomic.Bool

	management management
}

// A host that has let a dial wait for silentAfter in vain, as one does whose machine is gone, is tried last for silentFor.
const (
	silentAfter = 2 * time.Second
	silentFor   = time.Minute
)

// dial connects to the first host that answers, and tries those last that were lately silent. name begins the
// client id.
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

// dialHost connects and logs in to one host, and finds out whether it is Classic or Artemis.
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
	c := &connection{socket: &cork{Conn: socket}, host: host, released: new(atomic.Bool), management: management{turn: semaphore.NewWeighted(1)}}
	ctx, cancel := context.WithTimeout(ctx, brokerurl.DialTimeout)
	defer cancel()
	abandon := func() { _ = socket.Close() }
	defer context.AfterFunc(ctx, abandon)()
	c.Conn, err = amqp.NewConn(context.WithoutCancel(ctx), newRepairingConn(c.socket), opts)
	if err == nil {
		c.session, err = c.NewSession(ctx, nil)
	}
	if err == nil {
		product, _ := c.Properties()["product"].(string)
		c.classic = !strings.Contains(strings.ToLower(product), "artemis")
		go b.countIfBroken(c)
		return c, nil
	}
	err = classifyLogin(err)
	if misconfigured(err) == nil {
		err = fmt.Errorf("no answer in AMQP 1.0 from %s; if the broker is up, check that this is its AMQP port, and whether that needs activemqs:// (%w)", host, err)
	}
	abandon()
	return nil, err
}

// countIfBroken waits for the end of a connection, and counts it unless that was the driver's doing.
func (b *Broker) countIfBroken(c *connection) {
	<-c.Done()
	if !c.released.Load() {
		b.broken.Add(1)
	}
}

// withNewSession returns the same connection with another session, whose links can fail and be closed apart from the others.
func (c *connection) withNewSession(ctx context.Context) (*connection, error) {
	session, err := c.NewSession(ctx, nil)
	if err != nil {
		return nil, err
	}
	return &connection{Conn: c.Conn, session: session, socket: c.socket, host: c.host, classic: c.classic, released: c.released}, nil
}

// release keeps the connection's end from counting as a failure, unless it has ended already.
func (c *connection) release() {
	if c.Err() == nil {
		c.released.Store(true)
	}
}

func (c *connection) closeSocket() {
	c.release()
	_ = c.socket.Close()
}

// close says goodbye to the broker, and closes the socket if that takes long.
func (c *connection) close() {
	c.release()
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

// roundTrip returns once the broker has dealt with all that was sent before. It opens and closes a session,
// which needs no permission.
func (c *connection) roundTrip(ctx context.Context) error {
	session, err := c.NewSession(ctx, nil)
	if err != nil {
		return err
	}
	return session.Close(ctx)
}
