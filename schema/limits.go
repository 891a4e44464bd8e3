package schema

import "fmt"

// The limits on a schema.
const (
	maxSchemaBytes    = 4 << 20 // with all that it refers to
	maxReferences     = 200
	maxReferenceDepth = 32
)

// The limits on a key or a value.
const (
	maxDepth     = 100 // of records, arrays and maps in each other; it also holds for the text of a schema
	maxJSONBytes = 16 << 20

	// Nulls and defaults take no room in a body, so a few bytes could stand for any amount of JSON. A body may
	// grow to maxGrowth times its size, and by growthAllowance more.
	maxGrowth       = 256
	growthAllowance = 256 << 10

	maxDecimalBytes = 512 // which is over 1,200 digits

	// A parsed Protobuf message takes some hundred bytes of memory, though it may have two in the body.
	maxProtobufValues   = 1_000_000
	maxProtobufMessages = 100_000
)

var errTooDeep = fmt.Errorf("it is nested more than %d levels deep", maxDepth)

// jsonLimit is the most JSON that a body may decode to.
func jsonLimit(body []byte) int {
	return min(maxJSONBytes, growthAllowance+maxGrowth*len(body))
}

func tooLarge(limit int) error {
	return fmt.Errorf("its JSON is larger than the limit, which is %d bytes for a body of this size", limit)
}
