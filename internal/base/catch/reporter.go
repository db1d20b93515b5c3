package catch

// Reporter takes a failure that happened in the background, for a test to be told of.
type Reporter interface{ Add(error) }
