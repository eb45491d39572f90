"""RESP, the protocol of Redis clients, as transcoders to and from MessagePack-RPC frames."""
