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
	"github.com/weir/weir/internal/ops/keys"
	"github.com/weir/weir/internal/ops/status"
)

const (
	maxRequest     = 256 << 10 // room for a corrected body in which JSON escapes every byte
	commandTimeout = 30 * time.Second

	// A search shows the latestLetters that match, of those that it can read in listTimeLimit.
	latestLetters = 100
	listTimeLimit = 3 * time.Second

	// maxShownBody is the most bytes of a body that go to the page.
	maxShownBody = 256 << 10
)

// A request is the JSON body of a POST to the API. Each route uses some of its fields.
type request struct {
	ID      string    `json:"id"`
	Key     *string   `json:"key"`
	Reason  string    `json:"reason"`
	Error   string    `json:"error"`
	Pattern string    `json:"pattern"`
	Since   time.Time `json:"since"`
	Until   time.Time `json:"until"`

	Member string `json:"member"`
	Serial int64  `json:"serial"`

	// These are for the keys that wait, with Key and Error.
	Ref    string             `json:"ref"`
	Topic  string             `json:"topic"`
	Tenant string             `json:"tenant"`
	Action fleet.RepairAction `json:"action"`
	Body   *string            `json:"body"`
	Plan   *keys.Plan         `json:"plan"`
}

func (r *request) filter() dlq.Filter {
	f := dlq.Filter{Key: r.Key, Reason: r.Reason, Error: r.Error, Pattern: r.Pattern, Since: r.Since, Until: r.Until}
	if r.ID != "" {
		f.IDs = []string{r.ID}
	}
	return f
}

// A call is a request that has been decoded, with what it takes to answer it.
type call struct {
	request
	ctx     context.Context
	monitor *status.Monitor
}

// routes returns the API that the page calls.
func (d *Dashboard) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/status", d.serveStatus)
	mux.Handle("POST /api/letters", withDeadLetters(d, listLetters))
	mux.Handle("POST /api/letter", withDeadLetters(d, showLetter))
	mux.Handle("POST /api/replay", withDeadLetters(d, replayLetters))
	mux.Handle("POST /api/keys", withKeys(d, listKeys))
	mux.Handle("POST /api/key", withKeys(d, showKey))
	mux.Handle("POST /api/preview", withKeys(d, previewRepair))
	mux.Handle("POST /api/repair", withKeys(d, applyRepair))
	mux.Handle("POST /api/skip", command(d, skip))
	mux.Handle("POST /api/pause", command(d, setMode(fleet.Pause)))
	mux.Handle("POST /api/resume", command(d, setMode(fleet.Run)))
	return mux
}

// serveStatus answers with the latest Status, and the charts' frames since the last that the page has.
func (d *Dashboard) serveStatus(w http.ResponseWriter, r *http.Request) {
	_, looked := d.recorder.touch()
	select {
	case <-looked:
	case <-r.Context().Done():
	}
	at, _ := strconv.ParseInt(r.URL.Query().Get("since"), 10, 64) // without it, all frames are sent
	reply(w, d.recorder.since(at), nil)
}

func listLetters(c call, letters *dlq.Client) (dlq.Listing, error) {
	return letters.List(c.ctx, c.filter(), dlq.ListOptions{Latest: latestLetters, TimeLimit: listTimeLimit})
}

func showLetter(c call, letters *dlq.Client) (dlq.Detail, error) {
	letter, err := letters.Show(c.ctx, c.ID)
	cutForPage(&letter.Content)
	return letter, err
}

// cutForPage shortens a body to maxShownBody.
func cutForPage(c *dlq.Content) {
	c.BodyBase64 = c.BodyBase64[:min(len(c.BodyBase64), maxShownBody)]
	if c.Body != nil {
		c.Body = new(plain.Cut(*c.Body, maxShownBody))
	}
}

func replayLetters(c call, letters *dlq.Client) (dlq.Result, error) {
	result, err := letters.Replay(c.ctx, c.filter(), func(dlq.Listing) {})
	if err != nil {
		err = fmt.Errorf("stopped after %s: %w", plain.Count(result.Done, "dead letter"), err)
	}
	return result, err
}

func skip(c call) error { return c.monitor.Skip(c.ctx, c.Member, c.Serial) }

func setMode(mode fleet.Mode) func(call) error {
	return func(c call) error {
		_, err := c.monitor.Send(c.ctx, fleet.Command{Mode: mode})
		return err
	}
}

// handle returns a handler that decodes a request, calls fn, and answers with its result as JSON.
func handle[T any](d *Dashboard, fn func(call) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		c := call{ctx: r.Context()}
		// A filter that is mistyped must not pick everything.
		decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequest))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&c.request); err != nil {
			http.Error(w, "the request is not what the dashboard sends: "+err.Error(), http.StatusBadRequest)
			return
		}
		c.monitor, _ = d.recorder.touch()
		if c.monitor == nil {
			http.Error(w, "the dashboard is closed", http.StatusServiceUnavailable)
			return
		}
		result, err := fn(c)
		reply(w, result, err)
	}
}

// command is handle for a route that sends a command to the members, and has no result.
func command(d *Dashboard, fn func(call) error) http.HandlerFunc {
	return handle(d, func(c call) (done struct{}, err error) {
		var cancel context.CancelFunc
		c.ctx, cancel = context.WithTimeout(c.ctx, commandTimeout)
		defer cancel()
		return done, fn(c)
	})
}

// withDeadLetters is handle for a route that works on the group's dead letters. One such call runs at a time.
func withDeadLetters[T any](d *Dashboard, fn func(call, *dlq.Client) (T, error)) http.HandlerFunc {
	return handle(d, func(c call) (result T, err error) {
		if err := d.reading.Acquire(c.ctx, 1); err != nil {
			return result, err
		}
		defer d.reading.Release(1)
		topics, err := c.monitor.DeadLetterSources(c.ctx)
		if err != nil {
			return result, err
		}
		letters, err := dlq.Open(d.cfg.Broker, d.cfg.Group, topics)
		if err != nil {
			return result, err
		}
		letters.Decoder = d.cfg.Decoder
		letters.Progress = func(stage string, done, total int64) {
			d.recorder.setProgress(fmt.Sprintf("%s %d of %s", stage, done, plain.Count(total, "dead letter")))
		}
		defer d.recorder.setProgress("")
		return fn(c, letters)
	})
}

// explain returns an error's text for the page, without any password.
func explain(err error) string {
	if errors.Is(err, context.DeadlineExceeded) {
		return "the broker does not answer"
	}
	return brokerurl.Redact(err.Error())
}

// reply answers with result as JSON, or with err if there is one.
func reply[T any](w http.ResponseWriter, result T, err error) {
	if err != nil {
		http.Error(w, explain(err), http.StatusBadGateway)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(result) // it fails only if the browser has gone
}
