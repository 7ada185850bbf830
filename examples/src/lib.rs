//! Code that the example programs share with the tests.
