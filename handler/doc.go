// Package handler has the handlers that pass messages to another program: an HTTP service ([HTTP]),
// or a command ([Command]). docs/reference/handlers.md is their contract.
package handler
