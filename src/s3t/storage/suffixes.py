"""The endings of videos' and pictures' file names."""

LATER_SUFFIXES = {
    *(".264", ".265", ".avc", ".f4v", ".dav", ".m2v", ".m2t", ".mjpeg", ".mjpg", ".qt", ".rm", ".rmvb", ".nut"),
}
"""The endings that the first release passed over. A run that it began resumes without such files."""
VIDEO_SUFFIXES = LATER_SUFFIXES | {
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".vob", ".gif"),
    *(".flv", ".wmv", ".asf", ".ogv", ".3gp", ".3g2", ".mxf", ".y4m", ".h264", ".h265", ".hevc", ".ivf", ".dv"),
}
PICTURE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"}
