// Package handler has the handlers that pass messages to another program: an HTTP service ([HTTP]),
// long-lived processes ([Workers]), or a command for each message ([Command]). docs/reference/handlers.md is their contract.
package handler
