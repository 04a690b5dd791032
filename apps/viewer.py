"""streamlit run apps/viewer.py [-- RUN]"""

from attnscope.viewer.app import main

main()
