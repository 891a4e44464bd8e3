package dashboard

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/weir/weir/internal/ops/keys"
)

const (
	// A search lists up to listedKeys, and a key is shown with up to shownMessages.
	listedKeys    = 100
	shownMessages = 3
)

func (r *request) keyFilter() (keys.Filter, error) {
	f := keys.Filter{KeyPart: r.KeyPart, Ref: r.Ref, Topic: r.Topic, Tenant: r.Tenant, Error: r.Error}
	if r.Key == nil {
		return f, nil
	}
	key, err := keys.Parse(*r.Key)
	f.Key = &key
	return f, err
}

// withKeys adapts a call that works on the keys that wait. One such call runs at a time, since each may read a large index.
func withKeys[T any](d *Dashboard, fn func(call, *keys.Client, keys.Filter) (T, error)) func(call) (T, error) {
	return func(c call) (result T, err error) {
		filter, err := c.keyFilter()
		if err != nil {
			return result, err
		}
		if err := d.readingKeys.Acquire(c.ctx, 1); err != nil {
			return result, err
		}
		defer d.readingKeys.Release(1)
		client, err := keys.Open(c.ctx, c.monitor)
		if err != nil {
			return result, err
		}
		return fn(c, client, filter)
	}
}

func listKeys(c call, client *keys.Client, f keys.Filter) (keys.Listing, error) {
	return client.List(c.ctx, f, listedKeys)
}

// A shownKey is a key whose messages' bodies may be cut.
type shownKey struct {
	keys.Detail
	Cuts []*cut `json:"cuts"` // for each message in First
}

func showKey(c call, client *keys.Client, f keys.Filter) (shownKey, error) {
	if f.Key == nil && f.Ref == "" {
		return shownKey{}, errors.New("the request names no key")
	}
	detail, err := client.Show(c.ctx, f, shownMessages)
	cuts := make([]*cut, len(detail.First))
	for i := range detail.First {
		cuts[i] = cutBody(&detail.First[i].Content)
	}
	return shownKey{detail, cuts}, err
}

// A repairPreview is what the page asks the user, and the plan that it sends back after a yes.
type repairPreview struct {
	Question     string     `json:"question"`
	Consequences []string   `json:"consequences"`
	Plan         *keys.Plan `json:"plan"` // null if no key matches
}

func previewRepair(c call, client *keys.Client, f keys.Filter) (repairPreview, error) {
	req := keys.Request{Action: c.Action, Filter: f}
	if c.Body != nil {
		req.Body = append([]byte{}, *c.Body...)
	}
	preview, err := client.Preview(c.ctx, req)
	if err != nil {
		return repairPreview{}, err
	}
	return repairPreview{preview.Question, preview.Consequences, preview.Plan}, nil
}

// applyRepair carries out a plan that previewRepair has made, and so acts only on what the user was told of.
func applyRepair(c call, client *keys.Client, _ keys.Filter) (keys.Result, error) {
	if c.Plan == nil {
		return keys.Result{}, errors.New("a repair needs the plan of its preview")
	}
	ctx, cancel := context.WithTimeout(c.ctx, commandTimeout)
	defer cancel()
	result, err := client.Apply(ctx, c.Plan)
	if err != nil && len(result.Summary) > 0 {
		err = fmt.Errorf("%s But %w", strings.Join(result.Summary, " "), err)
	}
	return result, err
}
