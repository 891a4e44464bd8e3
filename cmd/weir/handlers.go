package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/weir/weir"
	"github.com/weir/weir/handler"
)

// setHandlers returns the check that the stable handler is there.
func (r *runFlags) setHandlers(cmd *cobra.Command) (check func(context.Context) error, err error) {
	switch {
	case (r.httpURL == "") == (len(r.command) == 0):
		return nil, errors.New("give one handler: --http URL, or a command after --")
	case r.httpURL == "" && (r.cfg.BatchSize > 0 || len(r.headers) > 0 && r.canaryURL == ""):
		return nil, errors.New("--batch and --header need --http")
	}
	if r.canaryURL != "" {
		if _, err := r.newHTTP(r.canaryURL, &r.canary.Handler, &r.canary.BatchHandler); err != nil {
			return nil, fmt.Errorf("--canary-http: %w", err)
		}
		r.cfg.Canary = &r.canary
	}
	if r.httpURL != "" {
		h, err := r.newHTTP(r.httpURL, &r.cfg.Handler, &r.cfg.BatchHandler)
		r.cfg.Load = h.Load
		return h.Check, err
	}

	// Output passes through weir, so that a closed pipe ends weir, as it would
	// any filter, rather than failing every message.
	h, err := handler.NewCommand(handler.CommandConfig{
		Args: r.command, Stdout: struct{ io.Writer }{cmd.OutOrStdout()}, Stderr: cmd.ErrOrStderr(), ContentType: r.contentType,
	})
	r.cfg.Handler, r.cfg.Load = h.Handle, func() float64 { return -1 } // weir's own CPU says nothing of a command's
	return h.Check, err
}

// newHTTP sets the one of the two handlers that --batch asks for.
func (r *runFlags) newHTTP(url string, one *weir.Handler, batch *weir.BatchHandler) (*handler.HTTP, error) {
	header, err := r.httpHeader()
	if err != nil {
		return nil, err
	}
	h, err := handler.NewHTTP(handler.HTTPConfig{URL: url, Header: header, ContentType: r.contentType})
	if r.cfg.BatchSize > 0 {
		*batch = h.HandleBatch
	} else {
		*one = h.Handle
	}
	return h, err
}
