package handler

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"

	"github.com/tidwall/gjson"

	"github.com/weir/weir"
)

// The body of a 207 may have maxMultiStatus bytes, plus maxMultiStatusEach for each message of the batch.
const (
	maxMultiStatus     = 256 << 10
	maxMultiStatusEach = 4 << 10
)

// A failure is an entry in the body of a 207.
type failure struct {
	status int
	text   string
}

// outcomesOf reads and closes the reply 207 to a batch of size messages. A message that the
// reply leaves out is done, so any doubt about the reply fails the whole batch.
func (h *HTTP) outcomesOf(resp *http.Response, size int) error {
	h.load.record(resp.Header)
	defer func() { _ = resp.Body.Close() }()
	_, failures, err := readFailures(resp.Body, size)
	if err != nil {
		return fmt.Errorf(`HTTP 207: no message is settled, since %w; answer as in {"failed":[{"index":0,"status":422,"error":"why"}]}`, err)
	}
	return h.batchError(resp, failures)
}

// failuresInSuccess reads another 2xx than 207 to a batch of size messages. A service easily forgets that
// status, so a body which a 207 could have counts as one. With any other body the batch is done.
func (h *HTTP) failuresInSuccess(resp *http.Response, size int) error {
	text, failures, err := readFailures(resp.Body, size)
	if err == nil {
		return h.batchError(resp, failures)
	}
	if gjson.GetBytes(text, "failed.0").Exists() {
		h.unreadLists.Do(func() {
			h.log.Warn(`the reply to a batch lists messages as "failed", but all are done; to fail them, answer 207`,
				"status", resp.StatusCode, "cause", err.Error())
		})
	}
	return nil
}

// batchError returns the outcomes of a reply's failures, or nil if they are all done.
func (h *HTTP) batchError(resp *http.Response, failures map[int]failure) error {
	errs := weir.BatchError{}
	delay := retryAfter(resp.Header.Get("Retry-After"))
	for index, f := range failures {
		if outcome := h.outcomes.outcomeOf(f.status); outcome != weir.OutcomeDone {
			errs[index] = askForStatus(f.status, outcome, explain("HTTP "+strconv.Itoa(f.status), h.secrets.mask(f.text)), delay)
		}
	}
	if len(errs) == 0 {
		return nil
	}
	return errs
}

// readFailures returns as much of a reply's text as it could read, and the failures in it.
func readFailures(body io.Reader, size int) (text []byte, failures map[int]failure, err error) {
	limit := maxMultiStatus + size*maxMultiStatusEach
	text, err = io.ReadAll(io.LimitReader(body, int64(limit)+1))
	switch {
	case err != nil:
		return text, nil, fmt.Errorf("the reply broke off: %w", err)
	case len(text) > limit:
		return text, nil, fmt.Errorf("the reply has more than %d bytes", limit)
	}
	failures, err = parseFailures(text, size)
	return text, failures, err
}

// parseFailures returns the failures by their index. It walks the text in place, since decoding
// a long list of tiny entries would take many times its size.
func parseFailures(text []byte, size int) (map[int]failure, error) {
	if !json.Valid(text) {
		return nil, errors.New("the reply is not JSON")
	}
	list := onlyMember(gjson.ParseBytes(text), "failed")
	if !list.IsArray() {
		return nil, errors.New(`the reply needs one list named "failed"`)
	}

	failures := map[int]failure{}
	for _, entry := range list.ForEach {
		index, err := strconv.Atoi(onlyMember(entry, "index").Raw)
		if err != nil || index < 0 || index >= size {
			return nil, fmt.Errorf(`each entry needs an "index" from 0 to %d`, size-1)
		}
		status, err := strconv.Atoi(onlyMember(entry, "status").Raw)
		if err != nil || status < statuses.from || status > statuses.to {
			return nil, fmt.Errorf(`each entry needs a "status" from %d to %d`, statuses.from, statuses.to)
		}
		if _, twice := failures[index]; twice {
			return nil, fmt.Errorf("the reply has the index %d twice", index)
		}
		failures[index] = failure{status, entry.Get("error").String()}
	}
	return failures, nil
}

// onlyMember returns the value that a JSON object has under a name, or nothing if it has none or several.
func onlyMember(object gjson.Result, name string) (member gjson.Result) {
	for key, value := range object.ForEach {
		if key.Str != name {
			continue
		}
		if member.Exists() {
			return gjson.Result{}
		}
		member = value
	}
	return member
}
