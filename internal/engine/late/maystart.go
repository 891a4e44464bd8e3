package late

import "context"

// MayStart reports whether a handler that has waited for its turn may still begin its work. The process may have
// been frozen meanwhile, and then the claim can be lost although ctx has not ended yet.
func MayStart(ctx context.Context) bool {
	attempt, inConsumer := ctx.Value(Key{}).(interface{ MayStart() bool })
	return ctx.Err() == nil && (!inConsumer || attempt.MayStart())
}
