from footfall_protocol.framing import NOT_YET, FrameReader


def read_frames(*pieces, frame_bytes_max=1 << 20):
    reader, frames = FrameReader(frame_bytes_max), []
    for piece in pieces:
        reader.buffer += piece
        frames += iter(reader.read, NOT_YET)
    return frames
