package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/ops/dlq"
	"github.com/weir/weir/internal/ops/status"
)

const (
	maxRequest     = 64 << 10
	commandTimeout = 30 * time.Second

	latestLetters   = 100
	lettersPatience = 3 * time.Second

	// maxShownBody is the most bytes of a body that go to the page.
	maxShownBody = 256 << 10
)

// An order is what a request may say. Each takes some of it.
type order struct {
	ID      string    `json:"id"`
	Key     *string   `json:"key"`
	Reason  string    `json:"reason"`
	Error   string    `json:"error"`
	Pattern string    `json:"pattern"`
	Since   time.Time `json:"since"`
	Until   time.Time `json:"until"`

	Member string `json:"member"`
	Serial int64  `json:"serial"`
}

func (o *order) filter() dlq.Filter {
	f := dlq.Filter{Key: o.Key, Reason: o.Reason, Error: o.Error, Pattern: o.Pattern, Since: o.Since, Until: o.Until}
	if o.ID != "" {
		f.IDs = []string{o.ID}
	}
	return f
}

// A call is a request that may be answered.
type call struct {
	order
	ctx     context.Context
	monitor *status.Monitor
}

func (d *Dashboard) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/status", func(w http.ResponseWriter, r *http.Request) {
		_, looked := d.recorder.wake()
		select {
		case <-looked:
		case <-r.Context().Done():
		}
		at, _ := strconv.ParseInt(r.URL.Query().Get("since"), 10, 64) // without it, all
		reply(w, d.recorder.since(at), nil)
	})
	mux.Handle("POST /api/letters", withBox(d, func(c call, box *dlq.Client) (dlq.Listing, error) {
		return box.List(c.ctx, c.filter(), dlq.ListOptions{Latest: latestLetters, TimeLimit: lettersPatience})
	}))
	mux.Handle("POST /api/letter", withBox(d, func(c call, box *dlq.Client) (dlq.Detail, error) {
		w, err := box.Show(c.ctx, c.ID)
		if w.BodyBase64 = w.BodyBase64[:min(len(w.BodyBase64), maxShownBody)]; w.Body != nil {
			w.Body = new(plain.Cut(*w.Body, maxShownBody))
		}
		return w, err
	}))
	mux.Handle("POST /api/replay", withBox(d, func(c call, box *dlq.Client) (dlq.Result, error) {
		r, err := box.Replay(c.ctx, c.filter(), func(dlq.Listing) {})
		if err != nil {
			err = fmt.Errorf("stopped after %s: %w", plain.Count(r.Done, "dead letter"), err)
		}
		return r, err
	}))
	mux.Handle("POST /api/skip", command(d, func(c call) error { return c.monitor.Skip(c.ctx, c.Member, c.Serial) }))
	for name, mode := range map[string]fleet.Mode{"pause": fleet.Pause, "resume": fleet.Run} {
		mux.Handle("POST /api/"+name, command(d, func(c call) error {
			_, err := c.monitor.Send(c.ctx, fleet.Command{Mode: mode})
			return err
		}))
	}
	return mux
}

func handle[T any](d *Dashboard, fn func(call) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		c := call{ctx: r.Context()}
		// A filter that is mistyped must not pick everything.
		decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequest))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&c.order); err != nil {
			http.Error(w, "the request is not what the dashboard sends: "+err.Error(), http.StatusBadRequest)
			return
		}
		if c.monitor, _ = d.recorder.wake(); c.monitor == nil {
			http.Error(w, "the dashboard is closed", http.StatusServiceUnavailable)
			return
		}
		result, err := fn(c)
		reply(w, result, err)
	}
}

func command(d *Dashboard, fn func(call) error) http.HandlerFunc {
	return handle(d, func(c call) (done struct{}, err error) {
		var cancel context.CancelFunc
		c.ctx, cancel = context.WithTimeout(c.ctx, commandTimeout)
		defer cancel()
		return done, fn(c)
	})
}

func withBox[T any](d *Dashboard, fn func(call, *dlq.Client) (T, error)) http.HandlerFunc {
	return handle(d, func(c call) (result T, err error) {
		if err := d.reading.Acquire(c.ctx, 1); err != nil {
			return result, err
		}
		defer d.reading.Release(1)
		topics, err := c.monitor.Discover(c.ctx)
		if err != nil {
			return result, err
		}
		box, err := dlq.Open(d.cfg.Broker, d.cfg.Group, topics)
		if err != nil {
			return result, err
		}
		box.Progress = func(stage string, done, total int64) {
			d.recorder.setProgress(fmt.Sprintf("%s %d of %s", stage, done, plain.Count(total, "dead letter")))
		}
		defer d.recorder.setProgress("")
		return fn(c, box)
	})
}

func explain(err error) string {
	if errors.Is(err, context.DeadlineExceeded) {
		return "the broker does not answer"
	}
	return brokerurl.Redact(err.Error())
}

func reply[T any](w http.ResponseWriter, result T, err error) {
	if err != nil {
		http.Error(w, explain(err), http.StatusBadGateway)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(result) // the browser has gone
}
