package handler

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/tidwall/gjson"

	"github.com/weir/weir"
)

// The body of a 207 may have maxMultiStatus bytes, plus maxMultiStatusEach for each message of the batch.
const (
	maxMultiStatus     = 256 << 10
	maxMultiStatusEach = 4 << 10
)

// maxReply returns how many bytes the reply to a batch of size messages may have.
func maxReply(size int) int { return maxMultiStatus + size*maxMultiStatusEach }

// A failure is an entry in the body of a 207.
type failure struct {
	status int
	text   string
}

// outcomesOf reads and closes the reply 207 to a batch of size messages. A message that the
// reply leaves out is done, so any doubt about the reply fails the whole batch.
func (h *HTTP) outcomesOf(resp *reply, size int) error {
	h.load.add(resp.load)
	defer func() { _ = resp.body.Close() }()
	_, failures, err := readFailures(resp.body, size)
	if err != nil {
		return fmt.Errorf(`HTTP 207: no message is settled, since %w; answer as in {"failed":[{"index":0,"status":422,"error":"why"}]}`, h.secrets.maskError(err))
	}
	return h.batchError(resp, failures)
}

// failuresInSuccess reads another 2xx than 207 to a batch of size messages. A service easily forgets that
// status, so a body which a 207 could have counts as one. With any other body the batch is done.
func (h *HTTP) failuresInSuccess(resp *reply, size int) error {
	text, failures, err := readFailures(resp.body, size)
	if err == nil {
		return h.batchError(resp, failures)
	}
	if gjson.GetBytes(text, "failed.0").Exists() {
		h.unreadLists.Do(func() {
			h.log.Warn(`the reply to a batch lists messages as "failed", but all are done; to fail them, answer 207`,
				"status", resp.status, "cause", err.Error())
		})
	}
	return nil
}

// batchError returns the outcomes of a reply's failures, or nil if they are all done.
func (h *HTTP) batchError(resp *reply, failures map[int]failure) error {
	delay := retryAfter(resp.retryAfter)
	return batchErrorOf(failures, func(f failure) error {
		outcome := h.outcomes.outcomeOf(f.status)
		if outcome == weir.OutcomeDone {
			return nil
		}
		return askForStatus(f.status, outcome, explain("HTTP "+strconv.Itoa(f.status), h.secrets.mask(f.text)), delay)
	})
}

// batchErrorOf returns a weir.BatchError with the entries for which errorOf gives an error, or nil if it gives none.
func batchErrorOf[E any](entries map[int]E, errorOf func(E) error) error {
	errs := weir.BatchError{}
	for index, entry := range entries {
		if err := errorOf(entry); err != nil {
			errs[index] = err
		}
	}
	if len(errs) == 0 {
		return nil
	}
	return errs
}

// readFailures returns as much of a reply's text as it could read, and the failures in it.
func readFailures(body io.Reader, size int) (text []byte, failures map[int]failure, err error) {
	limit := maxReply(size)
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

// parseFailures returns the failures in the body of a 207, by their index.
func parseFailures(text []byte, size int) (map[int]failure, error) {
	if !json.Valid(text) {
		return nil, errNotJSON
	}
	return parseFailed(gjson.ParseBytes(text), size, func(entry gjson.Result) (failure, error) {
		status, err := strconv.Atoi(onlyMember(entry, "status").Raw)
		if err != nil || status < statuses.from || status > statuses.to {
			return failure{}, fmt.Errorf(`each entry needs a "status" from %d to %d`, statuses.from, statuses.to)
		}
		return failure{status, entry.Get("error").String()}, nil
	})
}

var errNotJSON = errors.New("the reply is not JSON")

// parseFailed returns the entries of the list "failed" in the reply to a batch of size messages, by their index.
// It walks the text in place, since decoding a long list of tiny entries would take many times its size.
func parseFailed[E any](reply gjson.Result, size int, parseEntry func(gjson.Result) (E, error)) (map[int]E, error) {
	list := onlyMember(reply, "failed")
	if !list.IsArray() {
		return nil, errors.New(`the reply needs one list named "failed"`)
	}

	entries := map[int]E{}
	for _, entry := range list.ForEach {
		index, err := strconv.Atoi(onlyMember(entry, "index").Raw)
		if err != nil || index < 0 || index >= size {
			return nil, fmt.Errorf(`each entry needs an "index" from 0 to %d`, size-1)
		}
		parsed, err := parseEntry(entry)
		if err != nil {
			return nil, err
		}
		if _, twice := entries[index]; twice {
			return nil, fmt.Errorf("the reply has the index %d twice", index)
		}
		entries[index] = parsed
	}
	return entries, nil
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
