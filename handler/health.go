package handler

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/weir/weir/internal/base/brokerurl"
)

// NewHealth returns a check for weir.Config.Health, without connecting. For an http,
// https or unix URL it passes when a GET is answered with 2xx, and for tcp://HOST:PORT when
// a connection is accepted.
func NewHealth(url string) (func(context.Context) error, error) {
	return NewHealthWith(HTTPConfig{URL: url})
}

// NewHealthWith is NewHealth with the URL, headers and TLS settings of cfg.
func NewHealthWith(cfg HTTPConfig) (func(context.Context) error, error) {
	tcp := brokerurl.Scheme(cfg.URL) == "tcp"
	if tcp {
		cfg.URL = "http" + strings.TrimSpace(cfg.URL)[len("tcp"):]
	}
	h, err := NewHTTP(cfg)
	if err != nil && brokerurl.Scheme(cfg.URL) == "https" {
		return nil, err
	}
	if err != nil || tcp && h.template.URL.Port() == "" {
		return nil, errors.New("the URL must look like http://HOST:PORT/PATH, https://HOST/PATH, unix:SOCKET:/PATH or tcp://HOST:PORT")
	}
	if tcp {
		return func(ctx context.Context) error {
			conn, err := h.service.dial(ctx)
			if err == nil {
				_ = conn.Close() // it was accepted, which is all that counts
			}
			return err
		}, nil
	}
	h.template.Method = http.MethodGet
	return func(ctx context.Context) error {
		waiting := h.extend(ctx)
		defer waiting.stop()
		// A kept connection could fail though the service is healthy.
		resp, _, err := h.connections.single.roundTrip(waiting, request{})
		if err != nil {
			return fmt.Errorf("no answer to the health check: %w", h.secrets.maskError(err))
		}
		defer func() { _ = resp.body.Close() }()
		if resp.status/100 != 2 {
			return explain("the health check answers HTTP "+strconv.Itoa(resp.status), h.explanationOf(resp))
		}
		return nil
	}, nil
}
