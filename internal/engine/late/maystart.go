package late

import (
	"context"
	"errors"
)

// ErrUnstarted marks a postponement as that of a handler which has only waited for its turn, and has not begun its
// work. The attempt is then forgotten, since it says nothing of the message or the handler.
var ErrUnstarted = errors.New("the attempt has not started")

// MayStart reports whether a handler that has waited for its turn may still begin its work. A drain may have begun,
// which would cut it short. Or the process was frozen, and then the claim can be lost although ctx has not ended yet.
func MayStart(ctx context.Context) bool {
	attempt, inConsumer := ctx.Value(Key{}).(interface{ MayStart() bool })
	return ctx.Err() == nil && (!inConsumer || attempt.MayStart())
}
