FROM busybox:1.37
COPY package /package
